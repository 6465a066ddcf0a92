// The mean of each column of a matrix, where it is wanted.
//
// Contract  y[c] = wanted[c] * mean_i x[i, c]
// Layout    x: [rows, cols], cols a multiple of 32. wanted, y: f32 [cols].
// Tile      A workgroup takes 32 columns, and 32 invocations share the rows of each four. Grid: cols / 32.
{% import "common/access.wgsl" as access with context %}

struct Params { rows: u32, cols: u32 }
var<uniform> p: Params;
{{ access.input4("x") }}
{{ access.input4("wanted") }}
{{ access.output4("y") }}
var<workgroup> partial: array<vec4f, 256>;

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) t: u32) {
    let col = group.x * 32u + t % 8u * 4u;
    var sum = vec4f();
    for (var row = t / 8u; row < p.rows; row += 32u) { sum += x4(row * p.cols + col, 4u); }
    partial[t] = sum;
    workgroupBarrier();
    if t < 8u {
        for (var n = 1u; n < 32u; n++) { sum += partial[8u * n + t]; }
        put_y4(col, 4u, wanted4(col, 4u) * sum / f32(p.rows));
    }
}
