// Flash attention in core WGSL.
//
// Contract  o[i, h] = sum_j softmax_j(scale * q[i, h] . k[j, h] + bias[h, i, j]) * v[j, h]. Q.K is summed exactly, in
//           words of f32 or i8. P.V is summed in f32, or with words of f16 in f16 for one round and then in f32.
// Layout    q, o: [queries, heads, D]. k, v: [keys, heads, D]. q, k and v are floats, or all i8 with a scale for each
//           head of each token. See scores.wgsl and result.wgsl.
// Tile      A workgroup owns tile.queries of one head and takes keys KEYS at a time with a running softmax. An invocation
//           keeps the scores and results of tile.own queries in registers, and TX invocations share those. Both products
//           stage their operands in slices of TX words; if an invocation has little of one to load, and the tile is not
//           frugal, it fetches the next while this one is multiplied. Grid: (query tiles, heads, splits).
// Defines   D; tile; COPIES: with 2, slices are staged into two copies in turn, with one barrier each in place of two.
{% import "common/access.wgsl" as access with context %}
{% import "common/words.wgsl" as words with context %}
{% import "common/loops.wgsl" as loops %}
{% include "attention/scores.wgsl" %}
{% include "attention/result.wgsl" %}
{{ constants(tile.constants(D, cpu)) }}
{% for kind in [tile.score_word, tile.value_word] | unique %}
{{ words.declare(kind) }}
{% endfor %}
{% include "common/places.wgsl" %}
const COPIES = {{ COPIES }}u;
{% set H = tile.own // 4 %}
{% set OWN_QUADS = "TWO" if H == 2 else "ONE" %}
const {{ OWN_QUADS }}: u32 = {{ H }};
const FOUR: u32 = 4;
const V_QUADS = CHANNEL_QUADS * TX;
const LEFT_PITCH = {{ H }}u * TY + 1u;
const RIGHT_PITCH = max(KEYS / 4u, V_QUADS) + 1u;
const Q_JOBS = {{ H }}u * TY * TX / 4u;
const QK_JOBS = Q_JOBS + KEYS / 4u * TX / 4u;
const V_JOBS = TX * V_QUADS;
const AHEAD = {{ "false" if tile.frugal else "V_ROUNDS <= 4u" }};
const SLICE = TX * QK_EACH;  // the channels of Q.K that are staged at once
const ROUNDS = KEYS / TX / V_EACH;  // of P.V

// Sums are [quad of keys or channels][quad of queries], and a block's column e holds element e of that quad.
alias Scores = array<mat4x4f, {{ H }}u * KEY_QUADS>;

var<workgroup> left: array<vec4u, COPIES * TX * LEFT_PITCH>;  // [word][quad of queries]
var<workgroup> right: array<vec4u, COPIES * TX * RIGHT_PITCH>;  // [word][quad of keys or channels]
var<private> side: u32;  // the first row of the copy in use
var<private> t: u32;
var<private> own: vec2u;  // this invocation's place
var<private> head: u32;
var<private> query0: u32;
var<private> end: u32;
var<private> next_qk: array<array<Loaded, 4>, QK_ROUNDS>;
var<private> next_v: array<Values, V_ROUNDS>;

{% include "attention/operands.wgsl" %}

fn next_slice() { if COPIES == 2u { side = TX - side; } else { workgroupBarrier(); } }
fn has_job(round: u32, jobs: u32) -> bool { return (round + 1u) * THREADS <= jobs || t + round * THREADS < jobs; }

// A job is four words of four queries, or from Q_JOBS on of four keys.
fn fetch_qk(job: u32, key0: u32, channel0: u32) -> array<Loaded, 4> {
    let channel = min(channel0 + job % (TX / 4u) * 4u * QK_EACH, (D - 1u) & ~(4u * QK_EACH - 1u));
    var loaded: array<Loaded, 4>;
    if job < Q_JOBS {
        for (var i = 0u; i < FOUR; i++) { loaded[i] = load_q(min(query0 + job / (TX / 4u) * 4u + i, p.queries - 1u), channel); }
    } else {
        for (var i = 0u; i < FOUR; i++) { loaded[i] = load_k(min(key0 + (job - Q_JOBS) / (TX / 4u) * 4u + i, end - 1u), channel); }
    }
    return loaded;
}

fn stage_qk(job: u32, channel0: u32, loaded: array<Loaded, 4>) {
    let word = job % (TX / 4u) * 4u;
    var turned: array<vec4u, 4>;
    if D % SLICE == 0u || channel0 + word * QK_EACH < D {
        for (var i = 0u; i < FOUR; i++) { turned[i] = vec4u(words_of(loaded[0])[i], words_of(loaded[1])[i], words_of(loaded[2])[i], words_of(loaded[3])[i]); }
    }
    if job < Q_JOBS {
        for (var i = 0u; i < FOUR; i++) { left[(side + word + i) * LEFT_PITCH + job / (TX / 4u)] = turned[i]; }
    } else {
        for (var i = 0u; i < FOUR; i++) { right[(side + word + i) * RIGHT_PITCH + (job - Q_JOBS) / (TX / 4u)] = turned[i]; }
    }
}

// A job is one word of four channels. Row x of a round's slice has the keys whose P comes from the invocations at x.
// Channels past D repeat the last ones, and their sums are dropped.
fn fetch_v(job: u32, key0: u32, round: u32) -> Values {
    let key = key0 + (round * V_EACH / 4u * TX + job / V_QUADS) * 4u + round * V_EACH % 4u;
    return load_values(key, min(job % V_QUADS * 4u, (D - 1u) & ~3u));
}

fn stage_v(job: u32, values: Values) { right[(side + job / V_QUADS) * RIGHT_PITCH + job % V_QUADS] = staged_values(values); }

fn prefetch_qk(key0: u32, channel0: u32) {
    for (var n = 0u; n < QK_ROUNDS; n++) { if has_job(n, QK_JOBS) { next_qk[n] = fetch_qk(t + n * THREADS, key0, channel0); } }
}
fn prefetch_v(key0: u32, round: u32) {
    for (var n = 0u; n < V_ROUNDS; n++) { if has_job(n, V_JOBS) { next_v[n] = fetch_v(t + n * THREADS, key0, round); } }
}

{% for name, kind, quads in [("keys", tile.score_word, "KEY_QUADS"), ("values", tile.value_word, "CHANNEL_QUADS")] %}
alias Blocks_{{ name }} = array<Block_{{ kind }}, {{ H }}u * {{ quads }}>;
fn multiply_{{ name }}(blocks: ptr<function, Blocks_{{ name }}>) {
    for (var first = 0u; first < TX; {{ loops.step("first", "UNROLL", tile.frugal) }}) {
        for (var w = 0u; w < UNROLL; w++) {
            let row = side + first + w;
            let a = array(left[row * LEFT_PITCH + own.y]{{ ", left[row * LEFT_PITCH + TY + own.y]" if H == 2 }});
            for (var j = 0u; j < {{ quads }}; j++) {
                let b = right[row * RIGHT_PITCH + j * TX + own.x];
                (*blocks)[{{ H }}u * j] = product_{{ kind }}((*blocks)[{{ H }}u * j], b, a[0]);
  {% if H == 2 %}
                (*blocks)[{{ H }}u * j + 1u] = product_{{ kind }}((*blocks)[{{ H }}u * j + 1u], b, a[1]);
  {% endif %}
            }
        }
    }
}
{% endfor %}

fn first_query(half: u32) -> u32 { return query0 + (half * TY + own.y) * 4u; }

fn scores_of(key0: u32) -> Scores {
    var blocks: Blocks_keys;
    var factors: array<vec4f, KEY_QUADS>;
    for (var j = 0u; j < KEY_QUADS; j++) { factors[j] = key_scales(key0 + (j * TX + own.x) * 4u); }
    for (var channel0 = 0u; channel0 < D; {{ loops.step("channel0", "SLICE", tile.frugal) }}) {
        if AHEAD {
            for (var n = 0u; n < QK_ROUNDS; n++) { if has_job(n, QK_JOBS) { stage_qk(t + n * THREADS, channel0, next_qk[n]); } }
        } else {
            for (var job = t; job < QK_JOBS; job += THREADS) { stage_qk(job, channel0, fetch_qk(job, key0, channel0)); }
        }
        workgroupBarrier();
        if AHEAD {
            if channel0 + SLICE < D { prefetch_qk(key0, channel0 + SLICE); } else { prefetch_v(key0, 0u); }
        }
        multiply_keys(&blocks);
        next_slice();
    }
    var scores: Scores;
    for (var j = 0u; j < KEY_QUADS; j++) {
        for (var h = 0u; h < {{ OWN_QUADS }}; h++) {
            let block = floats_{{ tile.score_word }}(blocks[{{ H }}u * j + h]);
            scores[{{ H }}u * j + h] = mat4x4f(block[0] * factors[j].x, block[1] * factors[j].y, block[2] * factors[j].z, block[3] * factors[j].w);
        }
    }
    if {{ "true" if type.bias else "key0 + KEYS >= end" }} {
        for (var j = 0u; j < KEY_QUADS; j++) {
            for (var h = 0u; h < {{ OWN_QUADS }}; h++) { scores[{{ H }}u * j + h] = adjusted4(scores[{{ H }}u * j + h], first_query(h), key0 + (j * TX + own.x) * 4u); }
        }
    }
    return scores;
}

fn adjusted4(block: mat4x4f, query: u32, key: u32) -> mat4x4f {
    var result = block;
    for (var e = 0u; e < FOUR; e++) {
        for (var i = 0u; i < FOUR; i++) { result[e][i] = adjusted(block[e][i], head, query + i, key + e, end); }
    }
    return result;
}

// The maximum or the sum of each query's value, over the invocations that share it.
fn across_sharers(values: array<vec4f, {{ H }}>, is_max: bool) -> array<vec4f, {{ H }}> {
    var whole: array<vec4f, {{ H }}>;
    for (var h = 0u; h < {{ OWN_QUADS }}; h++) { left[(side + own.x) * LEFT_PITCH + h * TY + own.y] = bitcast<vec4u>(values[h]); }
    workgroupBarrier();
    for (var h = 0u; h < {{ OWN_QUADS }}; h++) { whole[h] = bitcast<vec4f>(left[side * LEFT_PITCH + h * TY + own.y]); }
    for (var x = 1u; x < TX; {{ loops.step("x", "1u", tile.frugal) }}) {
        for (var h = 0u; h < {{ OWN_QUADS }}; h++) {
            let other = bitcast<vec4f>(left[(side + x) * LEFT_PITCH + h * TY + own.y]);
            whole[h] = select(whole[h] + other, max(whole[h], other), is_max);
        }
    }
    next_slice();
    return whole;
}

// Stages P of this invocation's first keys and moves the other scores up, so that no loop indexes a register.
fn stage_weights(scores: ptr<function, Scores>, h: u32, scale: vec4f, top: vec4f) -> vec4f {
    var weights: array<vec4f, V_EACH>;
    var sum = vec4f();
    for (var e = 0u; e < V_EACH; e++) {
        weights[e] = exp2((*scores)[h][e] * scale - top);
        sum = select(sum + weights[e], weights[e], e == 0u);
    }
    left[(side + own.x) * LEFT_PITCH + h * TY + own.y] = staged_floats(weights);
    for (var n = 0u; n < LATER_KEYS; n++) { (*scores)[n / 4u * {{ H }}u + h][n % 4u] = (*scores)[(n + V_EACH) / 4u * {{ H }}u + h][(n + V_EACH) % 4u]; }
    return sum;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) index: u32) {
    t = index;
    own = place_of(t);
    head = group.y;
    query0 = group.x * {{ tile.own }}u * TY;
    let start = group.z * p.split;
    end = min(start + p.split, p.keys);
    let scale = array(p.scale * LOG2_E * query_scales(first_query(0u)){{ ", p.scale * LOG2_E * query_scales(first_query(1u))" if H == 2 }});
    var top = array(vec4f(FLOOR){{ ", vec4f(FLOOR)" if H == 2 }});
    var total: array<vec4f, {{ H }}>;
    var sums: {{ "Blocks_values" if tile.value_word == "f32" else "array<mat4x4f, %du * CHANNEL_QUADS>" % H }};
    if AHEAD { prefetch_qk(start, 0u); }

    for (var key0 = start; key0 < min(start + p.split, p.keys); key0 += KEYS) {
        var scores = scores_of(key0);
        var new_top = top;
        for (var h = 0u; h < {{ OWN_QUADS }}; h++) {
            for (var j = 0u; j < KEY_QUADS; j++) {
                let block = scores[{{ H }}u * j + h];
                new_top[h] = max(new_top[h], scale[h] * max(max(block[0], block[1]), max(block[2], block[3])));
            }
        }
        new_top = across_sharers(new_top, true);
        for (var h = 0u; h < {{ OWN_QUADS }}; h++) {
            let shrink = exp2(top[h] - new_top[h]);
            total[h] *= shrink;
            for (var j = 0u; j < CHANNEL_QUADS; j++) {
                for (var e = 0u; e < FOUR; e++) { sums[{{ H }}u * j + h][e] *= shrink; }
            }
        }
        top = new_top;

        for (var round = 0u; round < ROUNDS; {{ loops.step("round", "1u", tile.frugal) }}) {
            for (var h = 0u; h < {{ OWN_QUADS }}; h++) { total[h] += stage_weights(&scores, h, scale[h], top[h]); }
            if AHEAD {
                for (var n = 0u; n < V_ROUNDS; n++) { if has_job(n, V_JOBS) { stage_v(t + n * THREADS, next_v[n]); } }
            } else {
                for (var job = t; job < V_JOBS; job += THREADS) { stage_v(job, fetch_v(job, key0, round)); }
            }
            workgroupBarrier();
            if AHEAD {
                if round + 1u < ROUNDS { prefetch_v(key0, round + 1u); } else { prefetch_qk(key0 + KEYS, 0u); }
            }
{% if tile.value_word == "f16" %}
            var blocks = Blocks_values();  // Naga does not zero a bare declaration again in a loop
            multiply_values(&blocks);
            for (var j = 0u; j < CHANNEL_QUADS; j++) {
                for (var h = 0u; h < {{ OWN_QUADS }}; h++) { sums[{{ H }}u * j + h] += floats_f16(blocks[{{ H }}u * j + h]); }
            }
{% else %}
            multiply_values(&sums);
{% endif %}
            next_slice();
        }
    }

    total = across_sharers(total, false);
    for (var h = 0u; h < {{ OWN_QUADS }}; h++) {
        for (var i = 0u; i < FOUR; i++) {
            if first_query(h) + i < p.queries {
                let at = slot(group.z, first_query(h) + i, head);
                let sum = max(total[h][i], 1e-30);
                if own.x == 0u { put_row_sum(at, top[h][i] + log2(sum)); }
                for (var j = 0u; j < CHANNEL_QUADS; j++) {
                    if (j * TX + own.x) * 4u < D { put_result(at, (j * TX + own.x) * 4u, transpose(sums[{{ H }}u * j + h])[i] / sum); }
                }
            }
        }
    }
}
