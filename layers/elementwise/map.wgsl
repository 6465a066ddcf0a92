// A function of one or two tensors, element by element, with either one broadcast.
//
// Contract  y[i0, i1, ..] = FORMULA(a[sum_n i_n * a_stride_n], b[sum_n i_n * b_stride_n]), in f32.
// Layout    Of any float type each; b is optional. y is dense, with sizes [any, size1, ..], and this dispatch writes
//           `count` elements from `first` on. An operand that has y's shape is bound from `first` on, like y. Any other
//           is bound whole, and has stride 0 along the axes that repeat it.
// Tile      With WIDE, 256 invocations take four elements each; without, 64 take one. Grid: ceil(count / that).
// Defines   FORMULA, of the vec4f values A and B, p.alpha and p.beta; RANK; BROADCAST, the operands that lack y's shape;
//           WIDE, if every operand's last axis is a multiple of 4.
{% import "common/access.wgsl" as access with context %}
{% include "common/activations.wgsl" %}
const EACH = {{ 4 if WIDE else 1 }}u;

struct Params {
    first: u32, count: u32, alpha: f32, beta: f32,
{% for axis in range(RANK) %}
    size{{ axis }}: u32,{% for name in BROADCAST %} {{ name }}_stride{{ axis }}: u32,{% endfor %}

{% endfor %}
}
var<uniform> p: Params;
{% for name in ["a", "b"] if type[name] %}
{{ access.input4(name, WIDE) }}
{% endfor %}
{{ access.output4("y", WIDE) }}

{% for name in BROADCAST %}
fn {{ name }}_index(i: u32) -> u32 {
    var rest = p.first + i;
    var at = 0u;
  {% for axis in range(RANK - 1, 0, -1) %}
    at += rest % p.size{{ axis }} * p.{{ name }}_stride{{ axis }};
    rest /= p.size{{ axis }};
  {% endfor %}
    return at + rest * p.{{ name }}_stride0;
}
{% endfor %}

@compute @workgroup_size(64u * EACH)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let i = EACH * id.x;
    if i >= p.count { return; }
    let A = a4({{ "a_index(i)" if "a" in BROADCAST else "i" }}, EACH);
{% if type.b %}
    let B = b4({{ "b_index(i)" if "b" in BROADCAST else "i" }}, EACH);
{% endif %}
    put_y4(i, EACH, {{ FORMULA }});
}
