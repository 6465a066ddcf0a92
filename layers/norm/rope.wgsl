// Splits the fused q, k, v product: RMS norm and RoPE for queries and keys, with keys and values going straight
// to their place in the cache.
//
// Contract  q[i] = RoPE(RMS(x[i, 0]) * q_weight), k[i] = RoPE(RMS(x[i, 1]) * k_weight), v[i] = x[i, 2]. The norm spans
//           the row. Of each head's 64 pairs of channels, 22 turn by the token's frame, 21 by its row, 21 by its column.
// Layout    x: [rows, 3, WIDTH], or [rows, 2, WIDTH] without q. q, k, v: [rows, WIDTH]. Row i is token p.first + i of
//           a [frames, height, width] grid. turns: [frames + height + width, 22] of (cos, sin).
// Tile      See rows.wgsl. Grid: (ceil(rows / ROWS), parts).
{% import "common/access.wgsl" as access with context %}
{% include "norm/rows.wgsl" %}
const PARTS = {{ 3 if type.q else 2 }}u;
const_assert WIDTH % 128u == 0u;

struct Params { rows: u32, first: u32, frames: u32, height: u32, width: u32, eps: f32 }
var<uniform> p: Params;
var<storage, read> turns: array<vec2f>;
{% for name in ["x", "q_weight", "k_weight"] if type[name] %}
{{ access.input4(name) }}
{% endfor %}
{% for name in ["q", "k", "v"] if type[name] %}
{{ access.output4(name) }}
{% endfor %}

fn turned(pair: vec2f, m: u32, token: u32) -> vec2f {
    var at = token / (p.height * p.width) * 22u + m;
    if m >= 22u { at = (p.frames + token / p.width % p.height) * 22u + m - 22u; }
    if m >= 43u { at = (p.frames + p.height + token % p.width) * 22u + m - 43u; }
    let turn = turns[at];
    return vec2f(pair.x * turn.x - pair.y * turn.y, pair.x * turn.y + pair.y * turn.x);
}

fn rope(four: vec4f, channel: u32, token: u32) -> vec4f {
    let m = channel % 128u / 2u;
    return vec4f(turned(four.xy, m, token), turned(four.zw, m + 1u, token));
}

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
