// The step sizes of a scan and, where a head has one decay, the factors that scan.wgsl applies at each token.
//
// Contract  delta = softplus(dt + bias) and d = exp(delta * a). Let D be the product of d since the run began.
//           In a rescaled run, factors = (delta / D, D, the run's last D, 1); in any other, (delta, 1, d, 0).
//           A run is rescaled if RESCALE is set, it is whole, and D stays within 2^-60 and 2.
// Layout    dt: a view [sequences, tokens, heads]. bias (optional), a: [heads]. delta: [sequences, tokens, heads].
//           factors: [sequences, heads, tokens, 4]. a and factors are optional, together.
// Tile      An invocation takes one run of one head. Grid: (ceil(heads / 32), runs, sequences).
// Defines   RUN, the tokens in a run; RESCALE.
{% import "ssm/view.wgsl" as view %}
{% include "ssm/decay.wgsl" %}
const RUN = {{ RUN }}u;

struct Params { {{ view.fields("dt") }} tokens: u32, heads: u32 }
var<uniform> p: Params;
var<storage, read> dt: array<f32>;
var<storage, read_write> delta: array<f32>;
{% if type.bias %}
var<storage, read> bias: array<f32>;
{% endif %}
{% if type.factors %}
var<storage, read> a: array<f32>;
var<storage, read_write> factors: array<vec4f>;
{% endif %}

@compute @workgroup_size(32)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let head = id.x;
    if head >= p.heads { return; }
    let first = id.y * RUN;
    let count = min(RUN, p.tokens - first);
    var steps: array<f32, RUN>;
    for (var n = 0u; n < RUN; n++) {
        let token = first + min(n, count - 1u);
        steps[n] = softplus(dt[{{ view.row("dt", "id.z", "token") }} + head]{{ " + bias[head]" if type.bias }});
    }
    for (var n = 0u; n < RUN; n++) {
        if n < count { delta[(id.z * p.tokens + first + n) * p.heads + head] = steps[n]; }
    }
{% if type.factors %}
    var decays: array<f32, RUN>;
    var whole = 1.0;
    for (var n = 0u; n < RUN; n++) {
        decays[n] = decay_of(vec4f(steps[n] * a[head])).x;
        whole *= decays[n];
    }
    let rescaled = {{ RESCALE | lower }} && count == RUN && whole > 0x1p-60f && whole < 2.0;
    var so_far = 1.0;
    for (var n = 0u; n < RUN; n++) {
        var factor = vec4f(steps[n], 1.0, decays[n], 0.0);
        if rescaled {
            so_far *= decays[n];
            factor = vec4f(steps[n] / so_far, so_far, whole, 1.0);
        }
        if n < count { factors[(id.z * p.heads + head) * p.tokens + first + n] = factor; }
    }
{% endif %}
}
