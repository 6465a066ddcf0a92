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

{# Hands a subgroup's fragments sum{i}_{j} to the caller's code, four columns at a time. Fragments have no element
   access, so they pass through `staged`, which must be free and has `vectors` elements, in groups as wide as it can
   hold. The caller's code gets i, and sees `row` and `col` within that row of fragments, and `sum`. #}
{% macro drain(rows, cols, subgroups, vectors, element="f32") %}
    {% set fit = namespace(group=1) %}
    {% for n in range(1, cols + 1) if cols % n == 0 and subgroups * matrix.m * (n * matrix.n // 4 + 2) <= vectors %}
      {% set fit.group = n %}
    {% endfor %}
    {% set QUADS = fit.group * matrix.n // 4 %}
    {% set ROUNDS = matrix.m * QUADS // matrix.lanes %}
    let spill = subgroup * FM * {{ QUADS + 2 }}u;
    {% for i in range(rows) %}
      {% for group in range(cols) | batch(fit.group) %}
        {% if i or not loop.first %}
    workgroupBarrier();
        {% endif %}
        {% for j in group %}
    subgroupMatrixStore<row_major>(&staged, spill + {{ loop.index0 }}u * FN / 4u, sum{{ i }}_{{ j }}, {{ QUADS + 2 }}u);
        {% endfor %}
    workgroupBarrier();
        {% for n in ([none] if cpu else range(ROUNDS)) %}
    {{ "for (var n = 0u; n < %du; n++) {" % ROUNDS if cpu else "{ const n = %du;" % n }}
        let row = (n * LANES + lane) / {{ QUADS }}u;
        let quad = (n * LANES + lane) % {{ QUADS }}u;
        let col = {{ group[0] }}u * FN + 4u * quad;
        let sum = vec4f(bitcast<vec4<{{ element }}>>(staged[spill + row * {{ QUADS + 2 }}u + quad]));
{{ caller(i) }}
    }
        {% endfor %}
      {% endfor %}
    {% endfor %}
{% endmacro %}
