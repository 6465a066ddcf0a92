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
// Softmax   See row_softmax.wgsl. Every few steps the workgroup looks for stalled lanes, raises every row's reference,
//           and goes back to the first such step.
// Requires  With sums in f16: 8-bit values, whose scales bound them. See row_results.wgsl.
// Defines   D; tile; BYTES, if the matrix units take the 8 bits of Q.K as they are.
{% import "common/fragments.wgsl" as fragments with context %}
{% include "common/matrix.wgsl" %}
{% include "attention/scores.wgsl" %}
{% set FLUSHES = tile.sums == "f16" %}
{% include "attention/result.wgsl" %}
{{ constants(tile.constants(matrix, type.q == "i8"), unroll=not cpu) }}
const NONE = 0xffffffffu;
const STAGE = KEYS * KV_PITCH;
// The steps between two looks for stalled lanes. Twice as many is up to 1% faster on flat scores, 4% slower on sharp ones.
const UNCHECKED = 16u / SLICES;

alias Query = {{ "ByteLeft" if BYTES else "Left" }};
alias Key = {{ "ByteRight" if BYTES else "Right" }};
alias Score = {{ "ByteSum" if BYTES else "Sum" }};
alias Out = subgroup_matrix_result<{{ tile.sums }}, FN, FM>;
alias Queries = array<Query, DEPTHS * DOWN>;
alias Scores = array<Score, KEY_FRAGMENTS * DOWN>;
alias Weights = array<Left, SLICES * DOWN>;
alias Values = array<Right, HALF_FRAGMENTS * SLICES>;
alias Outs = array<Out, CHANNEL_FRAGMENTS * DOWN>;

var<workgroup> staged: array<vec4u, 2u * STEPS * STAGE>;
var<workgroup> scores: array<vec4u, QUERIES * PITCH>;
var<workgroup> resume: atomic<u32>;  // the first step at which some lane has stalled, or wants a flush

var<private> t: u32;
var<private> head: u32;
var<private> own_rows: u32;  // the subgroup's place in `scores`
var<private> line: u32;  // that of the lane's row
var<private> part: u32;  // which of the row's SHARERS the lane is
var<private> steps: u32;
var<private> origin: i32;  // the first step's first key. The last step is whole, so this may lie before `start`.
var<private> start: i32;

{% include "attention/row_operands.wgsl" %}
{% include "attention/row_softmax.wgsl" %}

fn subgroup_barrier() { {{ "workgroupBarrier();" if not tile.lockstep }} }
fn pack4(four: vec4f) -> vec2u { return vec2u(pack2x16float(four.xy), pack2x16float(four.zw)); }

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

// The values of one half of the channels.
fn load_values(values: ptr<function, Values>, side: u32, half: u32) {
    for (var d = 0u; d < HALF_FRAGMENTS; d++) {
        for (var j = 0u; j < SLICES; j++) {
            let at = side * STAGE + (j * FK * KV_PITCH + K_VECTORS + (half * HALF_FRAGMENTS + d) * FN / 8u);
            values[d * SLICES + j] = subgroupMatrixLoad<Right, row_major>(&staged, at, KV_PITCH);
        }
    }
}

fn add_values(outs: ptr<function, Outs>, weights: ptr<function, Weights>, values: ptr<function, Values>, half: u32) {
    for (var i = 0u; i < DOWN; i++) {
        for (var d = 0u; d < HALF_FRAGMENTS; d++) {
            let n = (half * HALF_FRAGMENTS + d) * DOWN + i;
            for (var j = 0u; j < SLICES; j++) { outs[n] = subgroupMatrixMultiplyAccumulate(weights[j * DOWN + i], values[d * SLICES + j], outs[n]); }
        }
    }
}

fn add_half(outs: ptr<function, Outs>, weights: ptr<function, Weights>, side: u32, half: u32) {
    var values: Values;
    load_values(&values, side, half);
    add_values(outs, weights, &values, half);
}

{% include "attention/row_results.wgsl" %}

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
    {{ "stored *= shrink;" if FLUSHES else "if step > 0u { rescale(outs, shrink); }" }}
}

// Adds the P.V of STEPS steps, leaves the next step's scores, and stages the other side.
// These orders are the quickest of some hundreds on an H200, where others that mean the same are up to a fifth slower.
// So time any change to them, or to the loop that calls them.
fn advance(queries: ptr<function, Queries>, outs: ptr<function, Outs>, step: u32, side: u32, may_stall: bool) {
    var s: array<Scores, STEPS>;
    var weights: array<Weights, STEPS>;
    let own = side * STEPS;
    let other = (1u - side) * STEPS;
    let loads = t < LOADERS || THREADS == LOADERS;
    // The condition also keeps the driver from moving these loads down to their use.
    if t < LOADERS && step + STEPS < steps { for (var h = 0u; h < STEPS; h++) { ahead[h] = fetch(step + STEPS + h); } }
{% if tile.steps == 1 %}
    multiply_keys(&s[0], queries, own);
    put_weights(read_scores(step), step, may_stall);
    subgroup_barrier();
    load_weights(&weights[0]);
    add_half(outs, &weights[0], own, 0u);
    add_half(outs, &weights[0], own, 1u);
    put_scores(&s[0]);
{% else %}
    var values: Values;
    let x = read_scores(step);
    multiply_keys(&s[0], queries, own);
    load_values(&values, own, 0u);
    put_weights(x, step, may_stall);
    subgroup_barrier();
    load_weights(&weights[0]);
    put_scores(&s[0]);
    add_values(outs, &weights[0], &values, 0u);
    add_half(outs, &weights[0], own, 1u);

    subgroup_barrier();
    put_weights(read_scores(step + 1u), step + 1u, true);
    multiply_keys(&s[1], queries, own + 1u);
    subgroup_barrier();
    load_weights(&weights[1]);
    add_half(outs, &weights[1], own + 1u, 0u);
    put_scores(&s[1]);
    add_half(outs, &weights[1], own + 1u, 1u);
    stage(ahead[1], step + STEPS + 1u, other + 1u, loads);
{% endif %}
    stage(ahead[0], step + STEPS, other, loads);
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
{% if tile.lockstep %}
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
            {{ "if wants_flush(step - resumed) { atomicMin(&resume, step); }" if FLUSHES }}
            stalled = workgroupUniformLoad(&resume);
        }
        done = select(max(done, step), stalled_at, done == NONE);
        step = min(step, stalled);
        {{ "flush(&outs, group.z, query0, lane, value_scale, resumed == 0u);" if FLUSHES }}
    }
    {{ "put_results(&outs, group.z, query0, lane, value_scale);" if not FLUSHES }}
}
