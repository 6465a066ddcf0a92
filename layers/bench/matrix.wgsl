// The ceiling of the matrix units: products of fragments that stay in registers.
//
// Contract  Each subgroup adds the products of DOWN left and ACROSS right fragments of x to as many sums, p.rounds
//           times. Each invocation writes a total over all of them to y, so that none can be left out.
// Layout    x: 512 vectors of eight f16, read as rows of two vectors. y: one vector for each invocation.
// Tile      SUBGROUPS subgroups a workgroup. It, DOWN and ACROSS are at most 8.
// Defines   SUBGROUPS; DOWN; ACROSS; KIND, "Byte" to read x as i8, or else "".
{% import "common/fragments.wgsl" as fragments with context %}
{% include "common/matrix.wgsl" %}

struct Params { rounds: u32 }
var<uniform> p: Params;
var<storage, read> x: array<vec4u>;
var<storage, read_write> y: array<vec4f>;
const THREADS = {{ SUBGROUPS }}u * LANES;
var<workgroup> staged: array<vec4u, 512>;

{{ fragments.entry() }} {
    let t = subgroup * LANES + lane;
    for (var i = t; i < 512u; i += THREADS) { staged[i] = x[i]; }
    workgroupBarrier();
{% for i in range(DOWN) %}
    let a{{ i }} = subgroupMatrixLoad<{{ KIND }}Left, row_major>(&staged, {{ 32 * i }}u, 2u);
{% endfor %}
{% for j in range(ACROSS) %}
    let b{{ j }} = subgroupMatrixLoad<{{ KIND }}Right, col_major>(&staged, {{ 256 + 32 * j }}u, 2u);
  {% for i in range(DOWN) %}
    var sum{{ i }}_{{ j }} = {{ KIND }}Sum();
  {% endfor %}
{% endfor %}
    for (var n = 0u; n < p.rounds; n++) {
{% for i in range(DOWN) %}
  {% for j in range(ACROSS) %}
        sum{{ i }}_{{ j }} = subgroupMatrixMultiplyAccumulate(a{{ i }}, b{{ j }}, sum{{ i }}_{{ j }});
  {% endfor %}
{% endfor %}
    }

    var total = vec4f();
    let spill = subgroup * FM * FN / 4u;
{% for i in range(DOWN) %}
  {% for j in range(ACROSS) %}
    workgroupBarrier();
    subgroupMatrixStore<row_major>(&staged, spill, sum{{ i }}_{{ j }}, FN / 4u);
    workgroupBarrier();
    total += bitcast<vec4f>(staged[spill + lane % (FM * FN / 4u)]);
  {% endfor %}
{% endfor %}
    y[group.x * THREADS + t] = total;
}
