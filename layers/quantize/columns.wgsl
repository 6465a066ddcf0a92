// The length of each column of a matrix, with a sign.
//
// Contract  y[c] = signs[c] * sqrt(sum_i x[i, c]^2), with y[c]^2 itself in the sum if p.resume is set. It is at least
//           1e-3 in size, so that dividing by it cannot take a rounding error past the range of f16.
// Layout    x: [rows, cols]. signs, y: f32 [cols].
// Tile      A workgroup takes 32 columns, and 16 invocations share the rows of each four. Grid: ceil(cols / 32).
// Defines   WIDE, if cols is a multiple of 4.
{% import "common/access.wgsl" as access with context %}

struct Params { rows: u32, cols: u32, resume: u32 }
var<uniform> p: Params;
{{ access.input4("x", WIDE) }}
var<storage, read> signs: array<f32>;
var<storage, read_write> y: array<f32>;
var<workgroup> partial: array<vec4f, 128>;

@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) t: u32) {
    let first = group.x * 32u + t % 8u * 4u;
    var squares = vec4f();
    for (var row = t / 8u; row < p.rows && first < p.cols; row += 16u) {
        let four = x4(row * p.cols + first, p.cols - first);
        squares += four * four;
    }
    partial[t] = squares;
    workgroupBarrier();
    let col = group.x * 32u + t;
    if t < 32u && col < p.cols {
        var sum = select(0.0, y[col] * y[col], p.resume != 0u);
        for (var n = 0u; n < 16u; n++) { sum += partial[8u * n + t / 4u][t % 4u]; }
        y[col] = signs[col] * max(sqrt(sum), 1e-3);
    }
}
