// Takes rows back from the basis in which they are quantised.
//
// Contract  y[i] = H (scales[i] * x[i]) / s + mean, with H and s as in rows.wgsl. `scales` and `mean` are optional.
// Layout    x, y: [rows, WIDTH], whole blocks. scales: [rows], or with PER_HEAD [rows, blocks].
// Tile      See norm/rows.wgsl. Grid: ceil(rows / ROWS).
// Defines   Also INVERSE; PER_HEAD.
{% import "common/access.wgsl" as access with context %}
{% include "norm/rows.wgsl" %}
{% include "quantize/hadamard.wgsl" %}

struct Params { rows: u32 }
var<uniform> p: Params;
{% for name in ["x", "balance", "mean"] if type[name] %}
{{ access.input4(name) }}
{% endfor %}
{% if type.scales %}
var<storage, read> scales: array<f32>;
{% endif %}
{{ access.output4("y") }}

@compute @workgroup_size(TEAM * ROWS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) t: u32) {
    let live = group.x * ROWS + t / TEAM < p.rows;
    let row = min(group.x * ROWS + t / TEAM, p.rows - 1u);
    var u: Row;
    for (var n = 0u; n < EACH; n++) { if in_row(channel_of(t, n)) { u[n] = x4(row * WIDTH + channel_of(t, n), 4u); } }
    rotate(t, &u);
    for (var n = 0u; n < EACH; n++) {
        let c = 16u * (n / 4u * TEAM + t % TEAM) + 4u * (n % 4u);
        if live && c < WIDTH {
{% if type.scales %}
            u[n] *= scales[{{ "(row * WIDTH + c) / BLOCK" if PER_HEAD else "row" }}];
{% endif %}
            put_y4(row * WIDTH + c, 4u, u[n] * NORM {{ "*" if INVERSE else "/" }} balance4(c, 4u){{ " + mean4(c, 4u)" if type.mean }});
        }
    }
}
