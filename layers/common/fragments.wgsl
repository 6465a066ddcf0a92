{# Pieces that the kernels on the matrix units share. Import this file "with context". #}

{# The entry point's signature. Its body sees `group`, `subgroup` and `lane`; THREADS is the workgroup's size. #}
{% macro entry() %}
@compute @workgroup_size(THREADS){{ " @subgroup_size(LANES)" if matrix.pin_lanes }}
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_invocation_id) lane: u32,
)
{%- endmacro %}


{# Operands are loaded as vectors of eight f16. Matrix units that take f32 have each staged as two vectors of four. #}

{# The staged vectors that this many loaded ones fill. #}
{% macro spread(vectors) %}{{ "(2u * (%s))" % vectors if matrix.spread == 2 else vectors }}{% endmacro %}

{# Stages a loaded vector. #}
{% macro put(array, at, eight) -%}
{% if matrix.spread == 2 -%}
{ let at = {{ at }}; let eight = {{ eight }}; {{ array }}[at] = as_floats(eight.xy); {{ array }}[at + 1u] = as_floats(eight.zw); }
{%- else -%}
{{ array }}[{{ at }}] = {{ eight }};
{%- endif %}
{%- endmacro %}
