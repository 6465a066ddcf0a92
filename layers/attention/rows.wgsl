// Flash attention on the matrix units for heads of 128, in which a subgroup owns whole rows of queries.
//
// Contract  o[i, h] = sum_j softmax_j(scale * q[i, h] . k[j, h]) * v[j, h]. P.V is summed in tile.sums.
// Layout    q, o: [queries, heads, 128]. k, v: [keys, heads, 128]. q, k and v are f16, or all i8 with a scale for each
//           head of each token. See scores.wgsl and result.wgsl.
// Tile      A subgroup keeps ROWS queries and their results in fragments, and SHARERS lanes take each row's softmax.
//           A step has KEYS keys, and the workgroup stages STEPS of them at a time, into two copies in turn.
//           Grid: (query tiles, heads, splits).
// Steps     Fragments have no element access, so scores and P pass through the subgroup's own rows of `scores`. In a
//           step it multiplies Q.K for the next one while its lanes turn this one's scores into P, and then adds P.V.
//           With tile.lockstep no barrier stands between those, and P takes its scores' place. WGSL does not promise that
//           a subgroup's lanes run in step, so such a tile needs a driver on which it has been checked.
// Softmax   Rescaling the result also costs a trip through `scores`. So each row keeps its reference until its P, or in
//           f16 their sum, comes near the top of f16. That lane then stalls and gives zeros. Every few steps the
//           workgroup looks for stalled lanes, raises every row's reference, and goes back to the first such step.
// Requires  With sums in f16: 8-bit values, whose scales bound them, and splits of a few thousand keys at most.
// Defines   D; tile; BYTES, if the matrix units take the 8 bits of Q.K as they are.
{% import "common/fragments.wgsl" as fragments with context %}
{% include "common/matrix.wgsl" %}
{% include "attention/scores.wgsl" %}
{% include "attention/result.wgsl" %}
{{ constants(tile.constants(matrix, type.q == "i8"), unroll=not cpu) }}
const NONE = 0xffffffffu;
const STAGE = KEYS * KV_PITCH;
const UNCHECKED = 32u;  // the steps between two looks for stalled lanes
const HEADROOM = 32768.0 / f32(SHARERS);

alias Query = {{ "ByteLeft" if BYTES else "Left" }};
alias Key = {{ "ByteRight" if BYTES else "Right" }};
alias Score = {{ "ByteSum" if BYTES else "Sum" }};
alias Out = subgroup_matrix_result<{{ tile.sums }}, FN, FM>;
alias Queries = array<Query, DEPTHS * DOWN>;
alias Scores = array<Score, KEY_FRAGMENTS * DOWN>;
alias Weights = array<Left, SLICES * DOWN>;
alias Outs = array<Out, CHANNEL_FRAGMENTS * DOWN>;

var<workgroup> staged: array<vec4u, 2u * STEPS * STAGE>;
var<workgroup> scores: array<vec4u, QUERIES * PITCH>;
var<workgroup> resume: atomic<u32>;  // the first step at which some lane has stalled

var<private> t: u32;
var<private> head: u32;
var<private> own_rows: u32;  // the subgroup's place in `scores`
var<private> line: u32;  // that of the lane's row
var<private> part: u32;  // which of the row's SHARERS the lane is
var<private> steps: u32;
var<private> origin: i32;  // the first step's first key. The last step is whole, so this may lie before `start`.
var<private> start: i32;

// A lane's softmax, in log2 units.
var<private> scale: f32;
var<private> top: f32;  // the reference
var<private> total: f32;
var<private> stalled_at: u32;
var<private> done: u32;  // it adds no step before this one, which is NONE while it is stalled
var<private> peak: f32;  // the most that any step has added

{% include "attention/row_operands.wgsl" %}

fn subgroup_barrier() { {{ "workgroupBarrier();" if not tile.lockstep }} }
fn pack4(four: vec4f) -> vec2u { return vec2u(pack2x16float(four.xy), pack2x16float(four.zw)); }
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

// The first LOADERS invocations stage, ROUNDS jobs each. What is staged for a step is its values and the next one's keys.
struct Jobs { keys: array<Eight, ROUNDS>, values: array<Eight, ROUNDS> }
fn key_of(round: u32) -> u32 { return t / V_VECTORS + round * (LOADERS / V_VECTORS); }
fn index_of(key: u32) -> u32 { return key * (p.heads * V_VECTORS) + (head * V_VECTORS + t % V_VECTORS); }
fn first_key(step: u32) -> i32 { return origin + i32(min(step, steps - 1u) * KEYS); }

// Only the first step has keys before `start`.
fn fetch_first(step: u32) -> Jobs {
    var jobs: Jobs;
    for (var n = 0u; n < ROUNDS; n++) {
        let keys = vec2u(max(vec2i(first_key(step + 1u), first_key(step)) + i32(key_of(n)), vec2i(start)));
        jobs.keys[n] = load_key(index_of(keys.x));
        jobs.values[n] = load_value(index_of(keys.y));
    }
    return jobs;
}

fn fetch(step: u32) -> Jobs {
    var jobs: Jobs;
    for (var n = 0u; n < ROUNDS; n++) {
        jobs.keys[n] = load_key(index_of(key_of(n)) + u32(first_key(step + 1u)) * (p.heads * V_VECTORS));
        jobs.values[n] = load_value(index_of(key_of(n)) + u32(first_key(step)) * (p.heads * V_VECTORS));
    }
    return jobs;
}
var<private> ahead: array<Jobs, STEPS>;

fn stage(jobs: Jobs, step: u32, side: u32, wanted: bool) {
    for (var n = 0u; n < ROUNDS; n++) {
        let at = side * STAGE + key_of(n) * KV_PITCH;
        let halves = as_halves(jobs.values[n]);
        if wanted {
            stage_key(at, t % V_VECTORS, jobs.keys[n], step + 1u, key_of(n));
            staged[at + K_VECTORS + t % V_VECTORS] = halves;
        }
    }
}

fn load_queries(queries: ptr<function, Queries>, query: u32) {
    var held: array<vec4u, Q_GROUPS * QUADS>;
    for (var g = 0u; g < Q_GROUPS; g++) {
        for (var n = 0u; n < QUADS; n++) { held[g * QUADS + n] = load_q(query, (g * QUADS + n) * SHARERS + part); }
    }
    for (var g = 0u; g < Q_GROUPS; g++) {
        for (var n = 0u; n < QUADS; n++) { scores[line + n * SHARERS + part] = held[g * QUADS + n]; }
        subgroup_barrier();
        for (var d = 0u; d < GROUP_DEPTHS; d++) {
            for (var i = 0u; i < DOWN; i++) {
                queries[(g * GROUP_DEPTHS + d) * DOWN + i] = subgroupMatrixLoad<Query, row_major>(&scores, own_rows + (i * PITCH + d * DEPTH_VECTORS), DOWN * PITCH);
            }
        }
        subgroup_barrier();
    }
}

fn multiply_keys(s: ptr<function, Scores>, queries: ptr<function, Queries>, side: u32) {
    for (var j = 0u; j < KEY_FRAGMENTS; j++) {
        for (var i = 0u; i < DOWN; i++) { s[j * DOWN + i] = no_scores(); }
        for (var d = 0u; d < DEPTHS; d++) {
            let keys = subgroupMatrixLoad<Key, col_major>(&staged, side * STAGE + (j * FN * KV_PITCH + d * DEPTH_VECTORS), KV_PITCH);
            for (var i = 0u; i < DOWN; i++) { s[j * DOWN + i] = subgroupMatrixMultiplyAccumulate(queries[d * DOWN + i], keys, s[j * DOWN + i]); }
        }
    }
}

fn put_scores(s: ptr<function, Scores>) {
    for (var j = 0u; j < KEY_FRAGMENTS; j++) {
        for (var i = 0u; i < DOWN; i++) { subgroupMatrixStore<row_major>(&scores, own_rows + (i * PITCH + j * FN / 4u), s[j * DOWN + i], DOWN * PITCH); }
    }
}

fn load_weights(weights: ptr<function, Weights>) {
    for (var j = 0u; j < SLICES; j++) {
        for (var i = 0u; i < DOWN; i++) {
            weights[j * DOWN + i] = subgroupMatrixLoad<Left, row_major>(&scores, own_rows + (i * FM * PITCH + P_START + j * FK / 8u), PITCH);
        }
    }
}

fn add_values(outs: ptr<function, Outs>, weights: ptr<function, Weights>, side: u32) {
    for (var d = 0u; d < CHANNEL_FRAGMENTS; d++) {
        for (var j = 0u; j < SLICES; j++) {
            let values = subgroupMatrixLoad<Right, row_major>(&staged, side * STAGE + (j * FK * KV_PITCH + K_VECTORS + d * FN / 8u), KV_PITCH);
            for (var i = 0u; i < DOWN; i++) { outs[d * DOWN + i] = subgroupMatrixMultiplyAccumulate(weights[j * DOWN + i], values, outs[d * DOWN + i]); }
        }
    }
}

fn read_scores(step: u32) -> array<vec4f, QUADS> {
    var x: array<vec4f, QUADS>;
    for (var n = 0u; n < QUADS; n++) { x[n] = own_scores(step, n); }
    return x;
}

// A lane adds each step once: it stalls at one whose P is too large, and gives zeros until that step comes again.
fn put_weights(x: array<vec4f, QUADS>, step: u32, may_stall: bool) {
    let shift = select(MASKED, -top, step >= done && step < steps);
    let before = total;
    var packed: array<vec4u, OCTETS>;
    var sums = vec4f();
    for (var n = 0u; n < OCTETS; n++) {
        let low = exp2(fma(x[2u * n], vec4f(scale), vec4f(shift)));
        let high = exp2(fma(x[2u * n + 1u], vec4f(scale), vec4f(shift)));
        packed[n] = vec4u(pack4(low), pack4(high));
        sums = select(sums + (low + high), low + high, n == 0u);
    }
    let added = (sums.x + sums.y) + (sums.z + sums.w);
    for (var n = 0u; n < OCTETS; n++) { scores[line + P_START + part * OCTETS + n] = packed[n]; }
    total += added;
    peak = max(peak, added);
    if ({{ "total" if tile.sums == "f16" else "added" }} > HEADROOM) & may_stall & (step >= done) {
        for (var n = 0u; n < OCTETS; n++) { scores[line + P_START + part * OCTETS + n] = vec4u(); }
        total = before;
        stalled_at = step;
        done = NONE;
        // This makes a branch of it, which suits a single step. Two want none between them, so that they overlap.
        {{ "atomicMin(&resume, step);" if tile.steps == 1 }}
    }
}

fn spill(outs: ptr<function, Outs>, g: u32) {
    subgroup_barrier();
    for (var d = 0u; d < GROUP_FRAGMENTS; d++) {
        for (var i = 0u; i < DOWN; i++) {
            subgroupMatrixStore<row_major>(&scores, own_rows + (i * FM * PITCH + d * OUT_VECTORS), outs[(g * GROUP_FRAGMENTS + d) * DOWN + i], PITCH);
        }
    }
    subgroup_barrier();
}

fn rescale(outs: ptr<function, Outs>, factor: f32) {
    let own = line + part * QUADS;
    var kept: array<vec4u, QUADS>;
    for (var n = 0u; n < QUADS; n++) { kept[n] = scores[own + n]; }
    for (var g = 0u; g < OUT_GROUPS; g++) {
        spill(outs, g);
        for (var n = 0u; n < QUADS; n++) { scores[own + n] = times(scores[own + n], factor); }
        subgroup_barrier();
        for (var d = 0u; d < GROUP_FRAGMENTS; d++) {
            for (var i = 0u; i < DOWN; i++) {
                outs[(g * GROUP_FRAGMENTS + d) * DOWN + i] = subgroupMatrixLoad<Out, row_major>(&scores, own_rows + (i * FM * PITCH + d * OUT_VECTORS), PITCH);
            }
        }
    }
    subgroup_barrier();
    for (var n = 0u; n < QUADS; n++) { scores[own + n] = kept[n]; }
}

{% if tile.sums == "f16" %}
fn times(sums: vec4u, factor: f32) -> vec4u {
    return vec4u(pack4(vec4f(bitcast<vec4<f16>>(sums.xy)) * factor), pack4(vec4f(bitcast<vec4<f16>>(sums.zw)) * factor));
}
fn put_sums(at: u32, vector: u32, sums: vec4u, factor: f32) {
    put_channels(at, 2u * vector, vec4f(bitcast<vec4<f16>>(sums.xy)) * factor);
    put_channels(at, 2u * vector + 1u, vec4f(bitcast<vec4<f16>>(sums.zw)) * factor);
}
{% else %}
fn times(sums: vec4u, factor: f32) -> vec4u { return bitcast<vec4u>(bitcast<vec4f>(sums) * factor); }
fn put_sums(at: u32, vector: u32, sums: vec4u, factor: f32) { put_channels(at, vector, bitcast<vec4f>(sums) * factor); }
{% endif %}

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

// Fills the pipeline for `step`, and raises the references to suit it.
fn begin(queries: ptr<function, Queries>, outs: ptr<function, Outs>, step: u32) {
    if t < LOADERS {
        let before = fetch_first(step - 1u);
        for (var h = 0u; h < STEPS; h++) { ahead[h] = fetch_first(step + h); }
        stage(before, step - 1u, STEPS, true);
        for (var h = 0u; h < STEPS; h++) { stage(ahead[h], step + h, h, true); }
    }
    if t == 0u { atomicStore(&resume, NONE); }
    workgroupBarrier();
    var s: Scores;
    multiply_keys(&s, queries, STEPS);
    put_scores(&s);
    workgroupBarrier();
    for (var n = 0u; n < QUADS; n++) {
        let keys = origin + i32(step * KEYS + part * OWN + 4u * n) + vec4i(0, 1, 2, 3);
        let at = line + part * QUADS + n;
        scores[at] = select(scores[at], bitcast<vec4u>(vec4f(MASKED)), keys < vec4i(start));
    }
    let shrink = raise_reference(read_scores(step));
    if step > 0u { rescale(outs, shrink); }
}

// Adds the P.V of STEPS steps, leaves the next step's scores, and stages the other side.
// Time any change to this or to the loop that calls it. In f16 they take every register, and on an H200 forms that mean
// the same run at 245 TFLOP/s where this one has 300.
fn advance(queries: ptr<function, Queries>, outs: ptr<function, Outs>, step: u32, side: u32, may_stall: bool) {
    var s: array<Scores, STEPS>;
    var weights: array<Weights, STEPS>;
    // The condition also keeps the driver from moving these loads down to their use.
    if t < LOADERS && step + STEPS < steps { for (var h = 0u; h < STEPS; h++) { ahead[h] = fetch(step + STEPS + h); } }
{% for h in ["0u", "1u"][:tile.steps] %}
    {{ "subgroup_barrier();" if not loop.first }}
    let x{{ h }} = read_scores(step + {{ h }});
    multiply_keys(&s[{{ h }}], queries, side * STEPS + {{ h }});
    put_weights(x{{ h }}, step + {{ h }}, may_stall || {{ h }} > 0u);
    subgroup_barrier();
    load_weights(&weights[{{ h }}]);
  {% if tile.steps == 1 %}
    add_values(outs, &weights[{{ h }}], side * STEPS + {{ h }});
    put_scores(&s[{{ h }}]);
  {% else %}
    put_scores(&s[{{ h }}]);
    add_values(outs, &weights[{{ h }}], side * STEPS + {{ h }});
  {% endif %}
{% endfor %}
    for (var h = 0u; h < STEPS; h++) { stage(ahead[h], step + STEPS + h, (1u - side) * STEPS + h, t < LOADERS); }
    workgroupBarrier();
}

{{ fragments.entry() }} {
    t = subgroup * LANES + lane;
    head = group.y;
    let end = min((group.z + 1u) * p.split, p.keys);
    steps = (end - group.z * p.split + KEYS - 1u) / KEYS;
    start = i32(group.z * p.split);
    origin = i32(end - steps * KEYS);
    own_rows = subgroup * ROWS * PITCH;
    line = own_rows + lane % ROWS * PITCH;
    part = lane / ROWS;
    let query0 = group.x * QUERIES + subgroup * ROWS;
    let query = query0 + lane % ROWS;
    scale = p.scale * LOG2_E * query_scale(min(query, p.queries - 1u));
    top = FLOOR;

    var queries: Queries;
    var outs: Outs;
    load_queries(&queries, min(query, p.queries - 1u));
    let value_scale = normalize_values(u32(start), end);
    let count = (end - group.z * p.split + KEYS - 1u) / KEYS;  // `steps`, known to be uniform
    var step = 0u;
    while step < count {
        begin(&queries, &outs, step);
        let resumed = step;
        var stalled = NONE;
        while stalled == NONE && step < count {
            let stop = min(step + UNCHECKED, count);
            loop {
{% if tile.lockstep and tile.steps == 1 %}
                advance(&queries, &outs, step, 0u, step != resumed);
                advance(&queries, &outs, step + STEPS, 1u, true);
                step = min(step + 2u * STEPS, stop);
{% else %}
                advance(&queries, &outs, step, (step - resumed) / STEPS % 2u, step != resumed);
                step = min(step + STEPS, stop);
{% endif %}
                if step == stop { break; }
            }
            {{ "if done == NONE { atomicMin(&resume, stalled_at); }" if tile.steps > 1 }}
            stalled = workgroupUniformLoad(&resume);
        }
        done = select(max(done, step), stalled_at, done == NONE);
        step = min(step, stalled);
    }

    total = max(row_sum(total), 1e-30);
    if part == 0u && query < p.queries { put_row_sum(slot(group.z, query, head), top + log2(total)); }
    const WIDE = KEYS / 4u;
    var factors: array<f32, QUADS>;
    for (var n = 0u; n < QUADS; n++) { factors[n] = subgroupShuffle(value_scale / total, (n * LANES + lane) / WIDE); }
    for (var g = 0u; g < OUT_GROUPS; g++) {
        spill(&outs, g);
        for (var n = 0u; n < QUADS; n++) {
            let row = (n * LANES + lane) / WIDE;
            let sums = scores[own_rows + row * PITCH + lane % WIDE];
            if query0 + row < p.queries { put_sums(slot(group.z, query0 + row, head), g * WIDE + lane % WIDE, sums, factors[n]); }
        }
    }
}
