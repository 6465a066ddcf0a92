{# Deals `count` jobs out in unrolled rounds, `each` a round. Gives the condition on the invocation's `place` that
   round n needs, which only a last, partial one does. #}
{% macro guard(n, count, each, place="t") %}{{ "if %s < %du " % (place, count % each) if (n + 1) * each > count }}{% endmacro %}
