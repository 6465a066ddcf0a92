// Notes that a tensor holds NaN or infinity. It looks at bits, since compilers drop tests such as x != x.
//
// Contract  first = min(first, p.mark) if any of x[0, count) is not finite. In f16 the largest value counts too:
//           a device may saturate where another overflows.
// Layout    x is f32 or f16, read as whole vectors of words.
// Tile      An invocation takes 16 bytes. Grid: ceil(bytes / 4096).
// Defines   WIDE, if x is a multiple of 16 bytes long.
const PER_WORD = {{ 2 if type.x == "f16" else 1 }}u;

struct Params { count: u32, mark: u32 }
var<uniform> p: Params;
var<storage, read> x: array<{{ "vec4u" if WIDE else "u32" }}>;
var<storage, read_write> first: atomic<u32>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let index = (4u * id.x + vec4u(0u, 1u, 2u, 3u)) * PER_WORD;
    if index.x >= p.count { return; }
{% if WIDE %}
    let words = x[id.x];
{% else %}
    let at = min(index, vec4u(p.count - 1u)) / PER_WORD;
    let words = vec4u(x[at.x], x[at.y], x[at.z], x[at.w]);
{% endif %}
{% if type.x == "f16" %}
    let high = select(vec4u(), words >> vec4u(16u), index + 1u < vec4u(p.count));
    let bad = any(max(words & vec4u(0x7fffu), high & vec4u(0x7fffu)) >= vec4u(0x7bffu));
{% else %}
    let bad = any((words & vec4u(0x7fffffffu)) >= vec4u(0x7f800000u));
{% endif %}
    if bad { atomicMin(&first, p.mark); }
}
