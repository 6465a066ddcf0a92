// A batch of products.
//
// Contract  y[batch, i, j] = sum_k left[batch, i, k] * right[batch, j, k], summed in f32.
// Layout    left: [batches, m, k]. right: [batches, n, k]. y: [batches, m, n].
// Tile      See gemm/matrix.wgsl or gemm/portable.wgsl.
// Requires  On the matrix units, both operands in f16.
// Defines   tile; MATRIX; WHOLE, as gemm/matrix.wgsl defines it; WIDE_IN, if k is a multiple of a load; WIDE_OUT, if n
//           is a multiple of 4.
{% import "common/access.wgsl" as access with context %}
{% if MATRIX %}
{% include "common/matrix.wgsl" %}
{% endif %}

struct Params { m: u32, n: u32, k: u32 }
var<uniform> p: Params;
{% set LOAD = 8 if MATRIX else 4 %}
alias Loaded = {{ "vec4u" if MATRIX else "vec4f" }};
{% for name, operand, rows in [("left", "a", "p.m"), ("right", "b", "p.n")] %}
{{ access.input8(name, WIDE_IN) if MATRIX else access.input4(name, WIDE_IN) }}
fn load_{{ operand }}(row: u32, k: u32) -> Loaded { return {{ name }}{{ LOAD }}((batch * {{ rows }} + row) * p.k + k, p.k - k); }
{% endfor %}
{{ access.output4("y", WIDE_OUT) }}

fn emit(row: u32, col: u32, sum: vec4f) { put_y4((batch * p.m + row) * p.n + col, p.n - col, sum); }

{% include "gemm/matrix.wgsl" if MATRIX else "gemm/portable.wgsl" %}
