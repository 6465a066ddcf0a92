// Splits the fused q, k, v product: RMS norm and RoPE for queries and keys, with keys and values going straight
// to their place in the cache.
//
// Contract  q[i] = RoPE(RMS(x[i, 0]) * q_weight), k[i] = RoPE(RMS(x[i, 1]) * k_weight), v[i] = x[i, 2]. The norm spans
//           the row.
// Layout    x: [rows, 3, WIDTH], or [rows, 2, WIDTH] without q. q, k, v: [rows, WIDTH]. Row i is token p.first + i: see
//           turns.wgsl.
// Tile      See rows.wgsl. Grid: (ceil(rows / ROWS), parts).
{% import "common/access.wgsl" as access with context %}
{% include "norm/rows.wgsl" %}
const PARTS = {{ 3 if type.q else 2 }}u;
const_assert WIDTH % 128u == 0u;

struct Params { rows: u32, first: u32, frames: u32, height: u32, width: u32, eps: f32 }
var<uniform> p: Params;
{% for name in ["x", "q_weight", "k_weight"] if type[name] %}
{{ access.input4(name) }}
{% endfor %}
{% for name in ["q", "k", "v"] if type[name] %}
{{ access.output4(name) }}
{% endfor %}

{% include "norm/turns.wgsl" %}

{% macro each_quad() %}
        for (var n = 0u; n < EACH; n++) {
            let c = channel_of(t, n);
            if in_row(c) { {{ caller() }} }
        }
{% endmacro %}

@compute @workgroup_size(TEAM * ROWS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) t: u32) {
    let live = group.x * ROWS + t / TEAM < p.rows;
    let row = min(group.x * ROWS + t / TEAM, p.rows - 1u);
    var u: array<vec4f, EACH>;
    var squares = vec4f();
    {% call each_quad() %}u[n] = x4((row * PARTS + group.y) * WIDTH + c, 4u); squares += u[n] * u[n];{% endcall %}
    let inverse = inverseSqrt(row_sum(t, squares) / f32(WIDTH) + p.eps);
    if !live { return; }
    if group.y == PARTS - 1u {
        {% call each_quad() %}put_v4(row * WIDTH + c, 4u, u[n]);{% endcall %}
    } else if group.y == PARTS - 2u {
        {% call each_quad() %}put_k4(row * WIDTH + c, 4u, rope(u[n] * inverse * k_weight4(c, 4u), c, p.first + row));{% endcall %}
{% if type.q %}
    } else {
        {% call each_quad() %}put_q4(row * WIDTH + c, 4u, rope(u[n] * inverse * q_weight4(c, 4u), c, p.first + row));{% endcall %}
{% endif %}
    }
}
