// Flash attention in f16 on the matrix units, for heads of any width up to 128.
//
// Contract  o[i, h] = sum_j softmax_j(scale * q[i, h] . k[j, h] + bias[h, i, j]) * v[j, h], summed in f32.
// Layout    q, o: [queries, heads, D]. k, v: [keys, heads, D]. q, k and v are f16. See scores.wgsl and result.wgsl.
// Tile      A workgroup owns QUERIES queries of one head and takes keys KEYS at a time. A subgroup keeps DOWN fragments
//           of queries, and shares them with ACROSS - 1 others: it has its part of the keys in Q.K, and of the channels
//           in P.V. Grid: (query tiles, heads, splits).
// Steps     Fragments have no element access, so scores and P pass through workgroup memory. A step has two phases,
//           and the matrix units have work in both:
//             1. multiply Q.K for the next step, while the lanes turn this step's scores into P and stage its values;
//             2. add P.V, while the next scores and the keys after them are staged.
// Softmax   Rescaling the result also costs a trip through workgroup memory. So each row keeps its old maximum until
//           some P of the workgroup comes near the top of f16; only then does the inner loop stop, to start again at
//           that step.
// Defines   D; tile.
{% import "common/access.wgsl" as access with context %}
{% import "common/fragments.wgsl" as fragments with context %}
{% include "common/matrix.wgsl" %}
{% include "attention/scores.wgsl" %}
{% include "attention/result.wgsl" %}
{{ constants(tile.constants(matrix, D), unroll=not cpu) }}
{% set PARTS = "QUADS" if matrix.spread == 2 else "OCTETS" %}{# a lane's vectors of P #}
const HEADROOM = 32768.0;

// Pitches are chosen against bank conflicts: odd where fragments are loaded, 2 mod 4 where they are stored.
const KV_PITCH = {{ fragments.spread("VECTORS") }} + 1u;
const S_PITCH = KEYS / 4u + 2u;
const P_PITCH = (KEYS / {{ matrix.in_vector }}u) | 1u;
var<workgroup> staged_k: array<vec4u, KEYS * KV_PITCH>;
var<workgroup> staged_v: array<vec4u, KEYS * KV_PITCH>;
var<workgroup> scores: array<vec4u, QUERIES * S_PITCH>;  // f32
var<workgroup> weights: array<vec4u, QUERIES * P_PITCH>;  // f16
var<workgroup> overflow: atomic<u32>;

alias Queries = array<Left, DEPTHS * DOWN>;
alias Scores = array<Sum, KEY_FRAGMENTS * DOWN>;
alias Outs = array<Sum, CHANNEL_FRAGMENTS * DOWN>;
alias Jobs = array<vec4u, ROUNDS>;

var<private> t: u32;
var<private> head: u32;
var<private> query0: u32;
var<private> end: u32;
// The subgroup's fragments.
var<private> own_row: u32;
var<private> own_key: u32;
var<private> own_channel: u32;
// The lane's part of the softmax: OCTETS times eight keys of one row, in log2 units.
var<private> own_scores: u32;
var<private> top: f32;
var<private> total: f32;

{% for name in "qkv" %}
{{ access.input8(name, D % 8 == 0) }}
fn load_{{ name }}(token: u32, vector: u32) -> vec4u {
    if D < 8u * VECTORS && vector * 8u >= D { return vec4u(); }
  {% if D % 8 == 0 %}
    return {{ name }}_vector(token * (p.heads * D / 8u) + (head * (D / 8u) + vector));
  {% else %}
    return {{ name }}8((token * p.heads + head) * D + vector * 8u, D - vector * 8u);
  {% endif %}
}
{% endfor %}

// A job is one vector of one key or value, as (key, vector); a constant step apart where the sizes allow.
fn job_of(round: u32) -> vec2u {
    if THREADS % VECTORS == 0u { return vec2u(t / VECTORS + round * (THREADS / VECTORS), t % VECTORS); }
    return vec2u((t + round * THREADS) / VECTORS, (t + round * THREADS) % VECTORS);
}
fn has_job(round: u32) -> bool { return (round + 1u) * THREADS <= KEYS * VECTORS || t + round * THREADS < KEYS * VECTORS; }
{% for name in "kv" %}
fn fetch_{{ name }}(jobs: ptr<function, Jobs>, key0: u32) {
    for (var n = 0u; n < ROUNDS; n++) { if has_job(n) { jobs[n] = load_{{ name }}(min(key0 + job_of(n).x, end - 1u), job_of(n).y); } }
}
fn stage_{{ name }}(jobs: Jobs) {
    for (var n = 0u; n < ROUNDS; n++) { if has_job(n) { {{ fragments.put("staged_" ~ name, "job_of(n).x * KV_PITCH + " ~ fragments.spread("job_of(n).y"), "jobs[n]") }} } }
}
{% endfor %}

fn score4(at: u32) -> vec4f { return bitcast<vec4f>(scores[at]); }
fn pack4(four: vec4f) -> vec2u { return vec2u(pack2x16float(four.xy), pack2x16float(four.zw)); }
fn in_scores(i: u32, j: u32) -> u32 { return own_row * S_PITCH + own_key / 4u + (i * FM * S_PITCH + j * FN / 4u); }

// Queries reach their fragments through `scores`, GROUP_DEPTHS slices at a time.
fn load_queries(queries: ptr<function, Queries>) {
    const COUNT = GROUP_DEPTHS * FK / 8u;
    for (var g = 0u; g < Q_GROUPS; g++) {
        for (var n = 0u; n < Q_ROUNDS; n++) {
            let job = n * THREADS + t;
            if job < QUERIES * COUNT && g * COUNT + job % COUNT < VECTORS {
{% set at = "job / COUNT * S_PITCH + " ~ fragments.spread("job % COUNT") %}
                {{ fragments.put("scores", at, "load_q(min(query0 + job / COUNT, p.queries - 1u), g * COUNT + job % COUNT)") }}
            }
        }
        workgroupBarrier();
        for (var d = 0u; d < GROUP_DEPTHS; d++) {
            for (var i = 0u; i < DOWN; i++) {
                let at = (own_row + i * FM) * S_PITCH + d * FK / {{ matrix.in_vector }}u;
                if g * GROUP_DEPTHS + d < DEPTHS { queries[(g * GROUP_DEPTHS + d) * DOWN + i] = subgroupMatrixLoad<Left, row_major>(&scores, at, S_PITCH); }
            }
        }
        workgroupBarrier();
    }
}

fn multiply_keys(s: ptr<function, Scores>, queries: ptr<function, Queries>) {
    for (var j = 0u; j < KEY_FRAGMENTS; j++) {
        for (var i = 0u; i < DOWN; i++) { s[j * DOWN + i] = Sum(); }
        for (var d = 0u; d < DEPTHS; d++) {
            let keys = subgroupMatrixLoad<Right, col_major>(&staged_k, own_key * KV_PITCH + (j * FN * KV_PITCH + d * FK / {{ matrix.in_vector }}u), KV_PITCH);
            for (var i = 0u; i < DOWN; i++) { s[j * DOWN + i] = subgroupMatrixMultiplyAccumulate(queries[d * DOWN + i], keys, s[j * DOWN + i]); }
        }
    }
}

fn put_scores(s: ptr<function, Scores>) {
    for (var j = 0u; j < KEY_FRAGMENTS; j++) {
        for (var i = 0u; i < DOWN; i++) { subgroupMatrixStore<row_major>(&scores, in_scores(i, j), s[j * DOWN + i], S_PITCH); }
    }
}

// Masks and biases those of the lane's scores that need it.
fn adjust(key0: u32) {
    let first = key0 + t / QUERIES * {{ matrix.in_vector }}u * {{ PARTS }};
    let last = first + {{ matrix.in_vector }}u * {{ PARTS }};
    for (var key = {{ "first" if type.bias else "max(first, end - 1u)" }}; key < last; key = min(key + 1u, last)) {
        let at = own_scores + (key - first) / 4u;
        scores[at][key % 4u] = bitcast<u32>(adjusted(bitcast<f32>(scores[at][key % 4u]), head, query0 + t % QUERIES, key, end));
    }
}

fn row_top() -> f32 {
    var four = score4(t % QUERIES * S_PITCH);
    for (var n = 1u; n < KEYS / 4u; n++) { four = max(four, score4(t % QUERIES * S_PITCH + n)); }
    return max(max(four.x, four.y), max(four.z, four.w)) * p.scale * LOG2_E;
}

{% if matrix.spread == 2 %}
fn read_scores() -> array<vec4f, QUADS> {
    var x: array<vec4f, QUADS>;
    for (var n = 0u; n < QUADS; n++) { x[n] = score4(own_scores + n); }
    return x;
}

// Returns their sum.
fn put_weights(x: array<vec4f, QUADS>) -> f32 {
    var sums = vec4f();
    for (var n = 0u; n < QUADS; n++) {
        let four = exp2(x[n] * (p.scale * LOG2_E) - top);
        weights[t % QUERIES * P_PITCH + t / QUERIES * QUADS + n] = bitcast<vec4u>(four);
        sums += four;
    }
    return dot(sums, vec4f(1.0));
}
{% else %}
// Half of the lanes read each pair of vectors backwards, which keeps eight neighbours in different banks.
fn read_scores() -> array<vec4f, QUADS> {
    let flip = t / 4u % 2u;
    var x: array<vec4f, QUADS>;
    for (var n = 0u; n < OCTETS; n++) {
        x[2u * n] = score4((own_scores + flip) + 2u * n);
        x[2u * n + 1u] = score4((own_scores + 1u - flip) + 2u * n);
    }
    return x;
}

// Returns their sum.
fn put_weights(x: array<vec4f, QUADS>) -> f32 {
    let at = t % QUERIES * P_PITCH + t / QUERIES * OCTETS;
    var sums = vec4f();
    for (var n = 0u; n < OCTETS; n++) {
        let one = exp2(x[2u * n] * (p.scale * LOG2_E) - top);
        let other = exp2(x[2u * n + 1u] * (p.scale * LOG2_E) - top);
        let eight = vec4u(pack4(one), pack4(other));
        weights[at + n] = select(eight, eight.zwxy, t / 4u % 2u == 1u);
        sums = select(sums + (one + other), one + other, n == 0u);
    }
    return dot(sums, vec4f(1.0));
}
{% endif %}

{% if tile.frugal %}
// `min` hides the trip count, so that the driver loads no more than one slice's fragments at a time.
fn add_values(outs: ptr<function, Outs>, s: ptr<function, Scores>) {
    put_scores(s);
    for (var j = 0u; j < SLICES; j = min(j + 1u, SLICES)) {
        var left: array<Left, DOWN>;
        for (var i = 0u; i < DOWN; i++) { left[i] = subgroupMatrixLoad<Left, row_major>(&weights, (own_row + i * FM) * P_PITCH + j * FK / {{ matrix.in_vector }}u, P_PITCH); }
        for (var d = 0u; d < CHANNEL_FRAGMENTS; d++) {
            let right = subgroupMatrixLoad<Right, row_major>(&staged_v, j * FK * KV_PITCH + (own_channel + d * FN) / {{ matrix.in_vector }}u, KV_PITCH);
            for (var i = 0u; i < DOWN; i++) { outs[d * DOWN + i] = subgroupMatrixMultiplyAccumulate(left[i], right, outs[d * DOWN + i]); }
        }
    }
}
{% else %}
// The fragments of P and V are on their way before the next scores are written, since the driver keeps that order.
fn add_values(outs: ptr<function, Outs>, s: ptr<function, Scores>) {
    var left: array<Left, SLICES * DOWN>;
    var right: array<Right, SLICES * CHANNEL_FRAGMENTS>;
    for (var j = 0u; j < SLICES; j++) {
        for (var i = 0u; i < DOWN; i++) {
            left[j * DOWN + i] = subgroupMatrixLoad<Left, row_major>(&weights, own_row * P_PITCH + (i * FM * P_PITCH + j * FK / {{ matrix.in_vector }}u), P_PITCH);
        }
        for (var d = 0u; d < CHANNEL_FRAGMENTS; d++) {
            right[j * CHANNEL_FRAGMENTS + d] = subgroupMatrixLoad<Right, row_major>(&staged_v, own_channel / {{ matrix.in_vector }}u + (j * FK * KV_PITCH + d * FN / {{ matrix.in_vector }}u), KV_PITCH);
        }
    }
    put_scores(s);
    for (var j = 0u; j < SLICES; j++) {
        for (var d = 0u; d < CHANNEL_FRAGMENTS; d++) {
            for (var i = 0u; i < DOWN; i++) {
                outs[d * DOWN + i] = subgroupMatrixMultiplyAccumulate(left[j * DOWN + i], right[j * CHANNEL_FRAGMENTS + d], outs[d * DOWN + i]);
            }
        }
    }
}
{% endif %}

// Passes group g of the result's fragments into `scores`, each subgroup using the columns of its keys.
fn spill(outs: ptr<function, Outs>, g: u32) {
    workgroupBarrier();
    for (var j = 0u; j < KEY_FRAGMENTS; j++) {
        for (var i = 0u; i < DOWN; i++) {
            if g * KEY_FRAGMENTS + j < CHANNEL_FRAGMENTS { subgroupMatrixStore<row_major>(&scores, in_scores(i, j), outs[(g * KEY_FRAGMENTS + j) * DOWN + i], S_PITCH); }
        }
    }
    workgroupBarrier();
}

fn rescale(outs: ptr<function, Outs>, factor: f32) {
    var kept: array<vec4u, QUADS>;
    for (var n = 0u; n < QUADS; n++) { kept[n] = scores[own_scores + n]; }
    for (var g = 0u; g < OUT_GROUPS; g++) {
        spill(outs, g);
        for (var n = 0u; n < QUADS; n++) { scores[own_scores + n] = bitcast<vec4u>(score4(own_scores + n) * factor); }
        workgroupBarrier();
        for (var j = 0u; j < KEY_FRAGMENTS; j++) {
            for (var i = 0u; i < DOWN; i++) {
                if g * KEY_FRAGMENTS + j < CHANNEL_FRAGMENTS { outs[(g * KEY_FRAGMENTS + j) * DOWN + i] = subgroupMatrixLoad<Sum, row_major>(&scores, in_scores(i, j), S_PITCH); }
            }
        }
    }
    workgroupBarrier();
    for (var n = 0u; n < QUADS; n++) { scores[own_scores + n] = kept[n]; }
}

// Each row's denominator is gathered in `weights`, which has no other use by now.
fn put_results(outs: ptr<function, Outs>, split: u32) {
    let line = t % QUERIES * P_PITCH;
    weights[line + t / QUERIES * {{ PARTS }}].x = bitcast<u32>(total);
    workgroupBarrier();
    if t < QUERIES {
        for (var n = 1u; n < THREADS / QUERIES; n++) { total += bitcast<f32>(weights[line + n * {{ PARTS }}].x); }
        total = max(total, 1e-30);
        weights[line].x = bitcast<u32>(1.0 / total);
        if query0 + t < p.queries { put_row_sum(slot(split, query0 + t, head), top + log2(total)); }
    }
    for (var g = 0u; g < OUT_GROUPS; g++) {
        spill(outs, g);
        for (var n = 0u; n < QUADS; n++) {
            let row = (n * THREADS + t) / (KEYS / 4u);
            let quad = (n * THREADS + t) % (KEYS / 4u);
            let column = g * KEY_FRAGMENTS * FN + 4u * quad % (KEYS / ACROSS);
            let channel = 4u * quad / (KEYS / ACROSS) * (CHANNEL_FRAGMENTS * FN) + column;
            let value = score4(row * S_PITCH + quad) * bitcast<f32>(weights[row * P_PITCH].x);
            if query0 + row < p.queries && column < CHANNEL_FRAGMENTS * FN && channel < D { put_result(slot(split, query0 + row, head), channel, value); }
        }
    }
}

{{ fragments.entry() }} {
    t = subgroup * LANES + lane;
    head = group.y;
    query0 = group.x * QUERIES;
    let start = group.z * p.split;
    let stop = min(start + p.split, p.keys);
    end = stop;
    own_row = subgroup / ACROSS * DOWN * FM;
    own_key = subgroup % ACROSS * (KEYS / ACROSS);
    own_channel = subgroup % ACROSS * CHANNEL_FRAGMENTS * FN;
    own_scores = t % QUERIES * S_PITCH + t / QUERIES * QUADS;
    top = FLOOR;

    var queries: Queries;
    var outs: Outs;
    var s: Scores;
    var next_k: Jobs;
    var next_v: Jobs;
    load_queries(&queries);
    var key0 = start;
    loop {
        // Fill the pipeline at key0, and raise each row's maximum to that of these keys.
        fetch_k(&next_k, key0);
        fetch_v(&next_v, key0);
        stage_k(next_k);
        fetch_k(&next_k, key0 + KEYS);
        workgroupBarrier();
        multiply_keys(&s, &queries);
        put_scores(&s);
        workgroupBarrier();
        stage_k(next_k);
        fetch_k(&next_k, key0 + 2u * KEYS);
        adjust(key0);
        if t == 0u { atomicStore(&overflow, 0u); }
        workgroupBarrier();
        let shrink = exp2(top - max(top, row_top()));
        top = max(top, row_top());
        total *= shrink;
        if key0 != start { rescale(&outs, shrink); }

        let resumed = key0;
        loop {
            // A wait for one load is a wait for all, so keys and values are fetched together, a whole step ahead. The
            // condition also keeps the driver from moving these loads down to their use.
            let held_k = next_k;
            let x = read_scores();
            stage_v(next_v);
            if key0 + KEYS < stop {
                fetch_k(&next_k, key0 + 3u * KEYS);
                fetch_v(&next_v, key0 + KEYS);
            }
            multiply_keys(&s, &queries);
            let added = put_weights(x);
            if added > HEADROOM && key0 != resumed { atomicStore(&overflow, 1u); }
            if workgroupUniformLoad(&overflow) != 0u { break; }

            total += added;
            add_values(&outs, &s);
            stage_k(held_k);
            workgroupBarrier();
            key0 = min(key0 + KEYS, stop);
            if {{ "true" if type.bias else "key0 + KEYS >= stop" }} {
                if key0 == stop { break; }
                adjust(key0);
            }
        }
        if key0 == stop { break; }
    }
    put_results(&outs, group.z);
}
