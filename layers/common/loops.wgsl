{# The step of a `for` loop. If `rolled`, it hides the trip count: a driver that unrolls a loop moves all its loads to
   the top, where they may need more registers than the GPU has. #}
{% macro step(counter, by, rolled) -%}
{% if rolled %}{{ counter }} = min({{ counter }} + {{ by }}, 0xfffffffeu){% elif by == "1u" %}{{ counter }}++{% else %}{{ counter }} += {{ by }}{% endif %}
{%- endmacro %}
