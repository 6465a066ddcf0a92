// RMS norm, with an optional activation. The VAE's norm is the same with eps = 0 and a floor.
//
// Contract  y[i] = ACTIVATION(x[i] / sqrt(max(sum x[i]^2, 1e-24) / p.channels + eps) * weight), in f32.
// Layout    x, y: [rows, WIDTH], of which all but p.channels are zero. weight: [WIDTH].
// Tile      See rows.wgsl. Grid: ceil(rows / ROWS).
// Defines   Also ACTIVATION, a function of common/activations.wgsl or none.
{% import "common/access.wgsl" as access with context %}
{% include "norm/rows.wgsl" %}
{% include "common/activations.wgsl" %}

struct Params { rows: u32, channels: f32, eps: f32 }
var<uniform> p: Params;
{{ access.input4("x", WIDTH % 4 == 0) }}
{{ access.input4("weight", WIDTH % 4 == 0) }}
{{ access.output4("y", WIDTH % 4 == 0) }}

@compute @workgroup_size(TEAM * ROWS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) t: u32) {
    let live = group.x * ROWS + t / TEAM < p.rows;
    let start = min(group.x * ROWS + t / TEAM, p.rows - 1u) * WIDTH;
    var u: array<vec4f, EACH>;
    var squares = vec4f();
    for (var n = 0u; n < EACH; n++) {
        let c = channel_of(t, n);
        if in_row(c) {
            u[n] = x4(start + c, WIDTH - c);
            squares += u[n] * u[n];
        }
    }
    let inverse = inverseSqrt(max(row_sum(t, squares), 1e-24) / p.channels + p.eps);
    if !live { return; }
    for (var n = 0u; n < EACH; n++) {
        let c = channel_of(t, n);
        if in_row(c) { put_y4(start + c, WIDTH - c, {{ ACTIVATION or "" }}(u[n] * inverse * weight4(c, WIDTH - c))); }
    }
}
