// The softmax of attention/rows.wgsl, in log2 units. A new reference costs the sums a trip through `scores`, so each row
// keeps its reference until its P, or in f16 their sum, comes near the top of f16. That lane then stalls.
const HEADROOM = 32768.0 / f32(SHARERS);

var<private> scale: f32;
var<private> top: f32;  // the reference
var<private> total: f32;
var<private> stalled_at: u32;
var<private> done: u32;  // it adds no step before this one, which is NONE while it is stalled
var<private> peak: f32;  // the most that any step has added

fn row_max(value: f32) -> f32 {
    var whole = value;
    for (var bit = ROWS; bit < LANES; bit *= 2u) { whole = max(whole, subgroupShuffleXor(whole, bit)); }
    return whole;
}
fn row_sum(value: f32) -> f32 {
    var whole = value;
    for (var bit = ROWS; bit < LANES; bit *= 2u) { whole += subgroupShuffleXor(whole, bit); }
    return whole;
}

fn read_scores(step: u32) -> array<vec4f, QUADS> {
    var x: array<vec4f, QUADS>;
    for (var n = 0u; n < QUADS; n++) { x[n] = own_scores(step, n); }
    return x;
}

{% if tile.sums == "f16" and tile.lockstep %}
// P is summed as it is stored, in half the instructions. Only a device that keeps f16's subnormals may do so.
alias Partial = vec4<f16>;
fn eight_summed(low: vec4f, high: vec4f, packed: vec4u) -> Partial { return bitcast<Partial>(packed.xy) + bitcast<Partial>(packed.zw); }
fn summed(four: Partial) -> f32 { let two = four.xy + four.zw; return min(f32(two.x + two.y), 65504.0); }
{% else %}
alias Partial = vec4f;
fn eight_summed(low: vec4f, high: vec4f, packed: vec4u) -> Partial { return low + high; }
fn summed(four: Partial) -> f32 { return (four.x + four.y) + (four.z + four.w); }
{% endif %}

// A lane adds each step once: it stalls at one whose P is too large, and gives zeros until that step comes again.
fn put_weights(x: array<vec4f, QUADS>, step: u32, may_stall: bool) {
    let shift = select(MASKED, -top, step >= done && step < steps);
    var packed: array<vec4u, OCTETS>;
    var sums = Partial();
    for (var n = 0u; n < OCTETS; n++) {
        let low = exp2(fma(x[2u * n], vec4f(scale), vec4f(shift)));
        let high = exp2(fma(x[2u * n + 1u], vec4f(scale), vec4f(shift)));
        packed[n] = vec4u(pack4(low), pack4(high));
        let eight = eight_summed(low, high, packed[n]);
        sums = select(sums + eight, eight, n == 0u);
    }
    let added = summed(sums);
    let stalls = ({{ "total + added" if tile.sums == "f16" else "added" }} > HEADROOM) & may_stall & (step >= done);
    peak = max(peak, added);
    for (var n = 0u; n < OCTETS; n++) { scores[line + P_START + part * OCTETS + n] = packed[n]; }
    let before = total;
    total += added;
    if stalls {
        for (var n = 0u; n < OCTETS; n++) { scores[line + P_START + part * OCTETS + n] = vec4u(); }
        total = before;
        stalled_at = step;
        done = NONE;
        // This makes a branch of it, which suits a single step. Two want none between them, so that they overlap.
        {{ "atomicMin(&resume, step);" if tile.steps == 1 }}
    }
}

// Raises each row's reference to suit these scores and all before them. Returns the factor for what has been summed.
fn raise_reference(x: array<vec4f, QUADS>) -> f32 {
    var four = x[0];
    for (var n = 0u; n < QUADS; n++) { four = max(four, x[n]); }
    let level = max(scale * max(max(four.x, four.y), max(four.z, four.w)), top + log2(clamp(peak, 1e-20, 1e37) / f32(OWN)));
    let raised = max(top, row_max(level) + MARGIN);
    let shrink = exp2(top - raised);
    top = raised;
    total *= shrink;
    peak = min(peak, 1e37) * shrink;
    return shrink;
}
