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

alias Keys = array<vec4f, QUADS>;  // a value for each of the lane's keys in a step

fn read_scales(step: u32) -> Keys {
    var scales: Keys;
    for (var n = 0u; n < QUADS; n++) { scales[n] = own_scales(step, n); }
    return scales;
}

fn read_scores(scales: Keys) -> Keys {
    var x: Keys;
    for (var n = 0u; n < QUADS; n++) { x[n] = raw_scores(n) * scales[n]; }
    return x;
}

// A lane adds each step once: it stalls at one whose P is too large, and gives zeros until that step comes again.
fn put_weights(x: Keys, step: u32, may_stall: bool) {
    let shift = select(MASKED, -top, step >= done && step < steps);
    var packed: array<vec4u, OCTETS>;
    var sums = vec4f();
    for (var n = 0u; n < OCTETS; n++) {
        let low = exp2(fma(x[2u * n], vec4f(scale), vec4f(shift)));
        let high = exp2(fma(x[2u * n + 1u], vec4f(scale), vec4f(shift)));
        packed[n] = vec4u(pack4(low), pack4(high));
        sums = select(sums + (low + high), low + high, n == 0u);
    }
    let added = (sums.x + sums.y) + (sums.z + sums.w);
    let stalls = ({{ "total + added" if tile.sums == "f16" else "added" }} > HEADROOM) & may_stall & (step >= done);
    peak = max(peak, added);
    for (var n = 0u; n < OCTETS; n++) { scores[line + P_START + part * OCTETS + n] = packed[n]; }
    if stalls {
        for (var n = 0u; n < OCTETS; n++) { scores[line + P_START + part * OCTETS + n] = vec4u(); }
        stalled_at = step;
        done = NONE;
        atomicMin(&resume, step);
    } else {
        total += added;
    }
}

// Raises each row's reference to suit these scores and all before them. Returns the factor for what has been summed.
fn raise_reference(x: Keys) -> f32 {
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
