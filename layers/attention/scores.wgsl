// The parameters of both attention kernels, and what they do to a raw score before the softmax.
const D = {{ D }}u;
const LOG2_E = 1.4426950408889634;
const MASKED = -1e30;
const FLOOR = -1e20;  // a running maximum starts here: below any real score, above a masked one

struct Params {
    queries: u32,
    keys: u32,
    heads: u32,
    split: u32,  // the keys that one workgroup takes; the grid's third coordinate says which
    first_split: u32,
    scale: f32,
    last_bias: f32,  // added to the last key's scaled score
    bias_start: u32,  // bias[head, query, key] lies at bias_start + head * bias_head + query * bias_row + key
    bias_head: u32,
    bias_row: u32,
}
var<uniform> p: Params;
{% if type.bias %}
var<storage, read> bias: array<f32>;
{% endif %}

// Works in the units of the raw product. Keys from `end` on are outside this workgroup's split.
fn adjusted(score: f32, head: u32, query: u32, key: u32, end: u32) -> f32 {
    if key >= end { return MASKED; }
    var extra = select(0.0, p.last_bias, key == p.keys - 1u);
{% if type.bias %}
    extra += bias[p.bias_start + head * p.bias_head + min(query, p.queries - 1u) * p.bias_row + key];
{% endif %}
    return score + max(extra / p.scale, MASKED);
}
