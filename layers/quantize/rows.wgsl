// Takes rows to the basis in which they are quantised, and to 8 bits. Queries and keys get their norm and RoPE first.
//
// Contract  With H the orthogonal Hadamard matrix of each BLOCK channels, and s = balance, or its inverse with INVERSE:
//           scales[i] * y[i] = H (s * (u[i] - mean)), rounded. u[i] = x[i, p.part], or with `weight`
//           RoPE(RMS(x[i, p.part]) * weight). `mean` is optional.
// Layout    x: [rows, p.parts, WIDTH]. balance, mean, weight: [WIDTH]. See round.wgsl and norm/turns.wgsl.
// Tile      See norm/rows.wgsl. Grid: ceil(rows / ROWS).
// Defines   Also INVERSE; PER_HEAD.
{% import "common/access.wgsl" as access with context %}
{% include "norm/rows.wgsl" %}
{% include "quantize/round.wgsl" %}

struct Params { rows: u32, part: u32, parts: u32{{ ", first: u32, frames: u32, height: u32, width: u32, eps: f32" if type.weight }} }
var<uniform> p: Params;
{% for name in ["x", "balance", "mean", "weight"] if type[name] %}
{{ access.input4(name, WIDTH % 4 == 0) }}
{% endfor %}
{% if type.weight %}
{% include "norm/turns.wgsl" %}
{% endif %}

fn factor(channel: u32) -> vec4f {
    let four = balance4(channel, WIDTH - channel);
    return {{ "1.0 / select(four, vec4f(1.0), four == vec4f())" if INVERSE else "four" }};
}

@compute @workgroup_size(TEAM * ROWS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) t: u32) {
    let live = group.x * ROWS + t / TEAM < p.rows;
    let row = min(group.x * ROWS + t / TEAM, p.rows - 1u);
    clear_largest(t);
    var u: Row;
    var squares = vec4f();
    for (var n = 0u; n < EACH; n++) {
        let c = channel_of(t, n);
        if in_row(c) { u[n] = x4((row * p.parts + p.part) * WIDTH + c, WIDTH - c); }
        squares += u[n] * u[n];
    }
{% if type.weight %}
    let inverse = inverseSqrt(row_sum(t, squares) / f32(WIDTH) + p.eps);
{% endif %}
    for (var n = 0u; n < EACH; n++) {
        let c = channel_of(t, n);
        if in_row(c) {
{% if type.weight %}
            u[n] = rope(u[n] * inverse * weight4(c, 4u), c, p.first + row);
{% endif %}
            u[n] = (u[n]{{ " - mean4(c, WIDTH - c)" if type.mean }}) * factor(c);
        }
    }
    rotate(t, &u);
    put_rounded(t, row, live, &u);
}
