// Reorders the axes of a tensor, and converts its type.
//
// Contract  y[i0, .., i5] = x[sum_a i_a * stride_a]
// Layout    y is dense, with sizes [any, size1, .., size5]; this dispatch writes `count` elements from `first` on.
// Tile      An invocation takes one element. Grid: ceil(count / 256).
{% import "common/access.wgsl" as access with context %}

struct Params {
    first: u32, count: u32,
    size1: u32, size2: u32, size3: u32, size4: u32, size5: u32,
    stride0: u32, stride1: u32, stride2: u32, stride3: u32, stride4: u32, stride5: u32,
}
var<uniform> p: Params;
{{ access.input1("x") }}
var<storage, read_write> y: array<{{ type.y }}>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= p.count { return; }
    var rest = p.first + id.x;
    var at = 0u;
{% for axis in range(5, 0, -1) %}
    at += rest % p.size{{ axis }} * p.stride{{ axis }};
    rest /= p.size{{ axis }};
{% endfor %}
    at += rest * p.stride0;
    y[id.x] = {{ "x[at]" if type.x == type.y else type.y + "(x1(at))" }};  // f32 would round a large integer
}
