// 8-bit rows as floats, still rotated.
//
// Contract  y[i, c] = scales[i] * x[i, c]
// Layout    x: i8 [rows, WIDTH], WIDTH a multiple of 4. y: the same shape. scales: [rows].
// Tile      An invocation takes 4 vectors of 4 elements. Grid: ceil(rows * WIDTH / 4096).
// Given     WIDTH.
{% import "common/access.wgsl" as access with context %}

struct Params { count: u32 }
var<uniform> p: Params;
{{ access.input4("x") }}
var<storage, read> scales: array<f32>;
{{ access.output4("y") }}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) t: u32) {
    // Invocations past the end repeat the last vector, so that no branch holds the loads back.
{% for n in range(4) %}
    let i{{ n }} = min(4096u * group.x + {{ 1024 * n }}u + 4u * t, p.count - 4u);
    let four{{ n }} = scales[i{{ n }} / {{ WIDTH }}u] * x4(i{{ n }}, 4u);
{% endfor %}
{% for n in range(4) %}
    put_y4(i{{ n }}, 4u, four{{ n }});
{% endfor %}
}
