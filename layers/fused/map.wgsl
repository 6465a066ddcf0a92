// Stores an expression: any chain of element-wise functions, views and gathers.
//
// Contract  y[address(i)] = value(i), for p.count indices from p.first on.
// Tile      An invocation takes four indices. Grid: ceil(count / 256).
// Defines   See expression.wgsl.
{% include "fused/expression.wgsl" %}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if 4u * id.x >= p.count { return; }
    let n = p.count - 4u * id.x;
    let i = four_from(p.first + 4u * id.x, n);
    put(i, n, value(i));
}
