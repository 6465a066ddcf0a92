// The ceiling of the portable kernels: f32 multiply-adds on registers.
//
// Contract  Each invocation applies v <- v * p.decay + p.gain to CHAINS vectors, rounds * UNROLL times, and writes
//           their sum to y, so that the compiler can leave none of it out.
// Tile      128 invocations a workgroup, and one vector of y for each.
// Defines   CHAINS; UNROLL.
struct Params { rounds: u32, decay: f32, gain: f32 }
var<uniform> p: Params;
var<storage, read_write> y: array<vec4f>;

@compute @workgroup_size(128)
fn main(@builtin(global_invocation_id) id: vec3u) {
{% for n in range(CHAINS) %}
    var v{{ n }} = f32(id.x % 128u + {{ 4 * n }}u) + vec4f(0.0, 1.0, 2.0, 3.0);
{% endfor %}
    let decay = vec4f(p.decay);
    let gain = vec4f(p.gain);
    for (var n = 0u; n < p.rounds; n++) {
{% for _ in range(UNROLL) %}
  {% for n in range(CHAINS) %}
        v{{ n }} = v{{ n }} * decay + gain;
  {% endfor %}
{% endfor %}
    }
    y[id.x] = v{{ range(CHAINS) | join(" + v") }};
}
