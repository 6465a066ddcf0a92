// Layer norm with its modulation, optionally after a scale and shift of each token's own.
//
// Contract  u = (1 + film[i, :WIDTH]) * x[i] + film[i, WIDTH:], written to `filmed`; without film, u = x[i].
//           y[i] = (u - mean u) / sqrt(var u + eps) * (p.base + scale) + shift, in f32. scale and shift are optional.
//           With `balance`, y is in 8 bits, as quantize/rows.wgsl would make it.
// Layout    x, filmed, y: [rows, WIDTH]. film: [rows, 2 * WIDTH]. scale, shift: [WIDTH].
// Tile      See rows.wgsl. Grid: ceil(rows / ROWS).
{% import "common/access.wgsl" as access with context %}
{% include "norm/rows.wgsl" %}

struct Params { rows: u32, eps: f32, base: f32 }
var<uniform> p: Params;
{% for name in ["x", "film", "scale", "shift", "balance"] if type[name] %}
{{ access.input4(name, WIDTH % 4 == 0) }}
{% endfor %}
{% if type.film %}
{{ access.output4("filmed", WIDTH % 4 == 0) }}
{% endif %}
{% if type.balance %}
{% include "quantize/round.wgsl" %}
{% else %}
{{ access.output4("y", WIDTH % 4 == 0) }}
{% endif %}

@compute @workgroup_size(TEAM * ROWS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) t: u32) {
    let live = group.x * ROWS + t / TEAM < p.rows;
    let row = min(group.x * ROWS + t / TEAM, p.rows - 1u);
    let start = row * WIDTH;
    var u: {{ "Row" if type.balance else "array<vec4f, EACH>" }};
    var sum = vec4f();
    for (var n = 0u; n < EACH; n++) {
        let c = channel_of(t, n);
        if in_row(c) {
            u[n] = x4(start + c, WIDTH - c);
        {% if type.film %}
            u[n] = (1.0 + film4(2u * start + c, WIDTH - c)) * u[n] + film4(2u * start + WIDTH + c, WIDTH - c);
        {% endif %}
            sum += u[n];
        }
    }
    let mean = row_sum(t, sum) / f32(WIDTH);
    var squares = vec4f();
    for (var n = 0u; n < EACH; n++) {
        let centred = select(vec4f(), u[n] - mean, within(channel_of(t, n)));
        squares += centred * centred;
    }
    let inverse = inverseSqrt(row_sum(t, squares) / f32(WIDTH) + p.eps);
    {{ "clear_largest(t);" if type.balance else "if !live { return; }" }}
    for (var n = 0u; n < EACH; n++) {
        let c = channel_of(t, n);
        if in_row(c) {
        {% if type.film %}
            if live { put_filmed4(start + c, WIDTH - c, u[n]); }
        {% endif %}
            let normed = (u[n] - mean) * inverse{{ " * (p.base + scale4(c, WIDTH - c))" if type.scale }};
            let value = normed{{ " + shift4(c, WIDTH - c)" if type.shift }};
            {{ "u[n] = value * balance4(c, WIDTH - c);" if type.balance else "put_y4(start + c, WIDTH - c, value);" }}
        }
    }
{% if type.balance %}
    rotate(t, &u);
    put_rounded(t, row, live, &u);
{% endif %}
}
