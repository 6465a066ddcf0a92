// What follows a mixer's scan: the skip, the gate and, for Mamba-2, an RMS norm of each group of channels.
//
// Contract  u = (y + skip * x) * silu(z). out = u, or with `weight`, u / sqrt(mean u^2 + eps) * weight, the mean
//           being over a group.
// Layout    y, out: [tokens, groups * WIDTH]. x and z: that many columns of wider tables, from x_first and z_first.
//           skip, weight: [groups * WIDTH]. All but `out` are f32.
// Tile      See norm/rows.wgsl; a row is one group of one token. Grid: ceil(rows / ROWS).
// Defines   Also WIDE, if WIDTH and the tables' strides and first columns are multiples of 4.
{% import "common/access.wgsl" as access with context %}
{% include "norm/rows.wgsl" %}
{% include "common/activations.wgsl" %}

struct Params { rows: u32, groups: u32, x_first: u32, x_stride: u32, z_first: u32, z_stride: u32, eps: f32 }
var<uniform> p: Params;
{% for name in ["y", "x", "z", "skip", "weight"] if type[name] %}
{{ access.input4(name, WIDE) }}
{% endfor %}
{{ access.output4("out", WIDE) }}

@compute @workgroup_size(TEAM * ROWS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) t: u32) {
    let live = group.x * ROWS + t / TEAM < p.rows;
    let row = min(group.x * ROWS + t / TEAM, p.rows - 1u);
    let token = row / p.groups;
    let first = row % p.groups * WIDTH;
    var u: array<vec4f, EACH>;
    var squares = vec4f();
    for (var n = 0u; n < EACH; n++) {
        let c = channel_of(t, n);
        if c < WIDTH {
            let skipped = skip4(first + c, WIDTH - c) * x4(token * p.x_stride + p.x_first + first + c, WIDTH - c);
            let gate = silu(z4(token * p.z_stride + p.z_first + first + c, WIDTH - c));
            u[n] = (y4(row * WIDTH + c, WIDTH - c) + skipped) * gate;
            squares += u[n] * u[n];
        }
    }
{% if type.weight %}
    let inverse = inverseSqrt(row_sum(t, squares) / f32(WIDTH) + p.eps);
{% endif %}
    for (var n = 0u; n < EACH; n++) {
        let c = channel_of(t, n);
        if live && c < WIDTH {
            put_out4(row * WIDTH + c, WIDTH - c, u[n]{{ " * inverse * weight4(first + c, WIDTH - c)" if type.weight }});
        }
    }
}
