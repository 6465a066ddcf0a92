// Transposes a matrix, so that the linear kernel can sum over its rows.
//
// Contract  y[j, first_row + i] = x[i, first_col + j] for i < rows, j < cols.
// Layout    x: [rows, x_stride]. y: [cols, y_stride].
// Tile      An invocation turns 4 x 4 elements in registers, and a workgroup 64 rows of 32.
//           Grid: (ceil(cols / 32), ceil(rows / 64)).
// Defines   WIDE, if both strides are multiples of 4.
{% import "common/access.wgsl" as access with context %}

struct Params { rows: u32, cols: u32, first_row: u32, first_col: u32, x_stride: u32, y_stride: u32 }
var<uniform> p: Params;
{{ access.input4("x", WIDE) }}
{{ access.output4("y", WIDE) }}

@compute @workgroup_size(8, 16)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let i = 4u * id.y;
    let j = 4u * id.x;
    if i >= p.rows || j >= p.cols { return; }
    let turned = transpose(mat4x4f(
{% for n in range(4) %}
        x4(min(i + {{ n }}u, p.rows - 1u) * p.x_stride + p.first_col + j, p.cols - j),
{% endfor %}
    ));
{% for n in range(4) %}
    if j + {{ n }}u < p.cols { put_y4((j + {{ n }}u) * p.y_stride + p.first_row + i, p.rows - i, turned[{{ n }}]); }
{% endfor %}
}
