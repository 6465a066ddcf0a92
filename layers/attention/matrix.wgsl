// Flash attention on the matrix units.
//
// Contract  o[i, h] = sum_j softmax_j(scale * q[i, h] . k[j, h] + bias[h, i, j]) * v[j, h], summed in f32.
// Layout    q, o: [queries, heads, D]. k, v: [keys, heads, D]. q, k and v are f16. See scores.wgsl and result.wgsl.
// Tile      A workgroup owns tile.queries queries of one head and takes keys tile.keys at a time. Its subgroups are
//           tile.down x tile.across: each keeps tile.rows queries in fragments, and has its share of the keys in Q.K
//           and of the channels in P.V. Grid: (query tiles, heads, spans of keys).
// Steps     Fragments have no element access, so scores and P pass through workgroup memory. A step has two phases,
//           and the matrix units have work in both:
//             1. multiply Q.K for the next step, while the lanes turn this step's scores into P and stage its values;
//             2. add P.V, while the next scores and the keys after them are staged.
// Softmax   Rescaling the result also costs a trip through workgroup memory. So each row keeps its old maximum until
//           some P of the workgroup comes near the top of f16; only then does the inner loop stop, to start again at
//           that step.
// Given     D; tile.
{% import "common/access.wgsl" as access with context %}
{% import "common/fragments.wgsl" as fragments with context %}
{% import "common/jobs.wgsl" as jobs %}
{% include "common/matrix.wgsl" %}
{% include "attention/scores.wgsl" %}
{% for name in ["q", "k", "v"] %}
{{ access.input8(name, D % 8 == 0) }}
{% endfor %}
{% include "attention/result.wgsl" %}

{% set THREADS = tile.down * tile.across * matrix.lanes %}
{% set WIDTH = tile.width(D) %}
{% set DOWN = range(tile.rows // matrix.m) %}
{% set OWN_KEYS = range(tile.keys // tile.across // matrix.n) %}
{% set OWN_CHANNELS = range(WIDTH // tile.across // matrix.n) %}
{% set OWN = tile.keys // 8 * tile.queries // THREADS %}
{% set DEPTHS = range(WIDTH // matrix.k) %}
{% set SLICES = range(tile.keys // matrix.k * OWN_CHANNELS | length) %}
{% set JOBS = tile.keys * WIDTH // 8 %}
{% set LOADS = range(-(-JOBS // THREADS)) %}
const THREADS = {{ THREADS }}u;
const QUERIES = {{ tile.queries }}u;
const KEYS = {{ tile.keys }}u;
const ACROSS = {{ tile.across }}u;
const VECTORS = {{ WIDTH // 8 }}u;  // of a head, padded with zeros to whole fragments
const OWN = {{ OWN }}u;  // the groups of eight keys that a lane takes from its row
const HEADROOM = 32768.0;

// Pitches are chosen against bank conflicts: odd where fragments are loaded, 2 mod 4 where they are stored.
const KV_PITCH = VECTORS + 1u;
const S_PITCH = KEYS / 4u + 2u;
const P_PITCH = (KEYS / 8u) | 1u;
var<workgroup> staged_k: array<vec4u, KEYS * KV_PITCH>;
var<workgroup> staged_v: array<vec4u, KEYS * KV_PITCH>;
var<workgroup> scores: array<vec4u, QUERIES * S_PITCH>;  // f32
var<workgroup> weights: array<vec4u, QUERIES * P_PITCH>;  // f16
var<workgroup> overflow: atomic<u32>;

{% for name in ["q", "k", "v"] %}
fn load_{{ name }}(row: u32, head: u32, vector: u32) -> vec4u {
  {% if D != WIDTH %}
    if vector * 8u >= D { return vec4u(); }
  {% endif %}
  {% if D % 8 == 0 %}
    return {{ name }}_vector(row * (p.heads * D / 8u) + (head * (D / 8u) + vector));
  {% else %}
    return {{ name }}8((row * p.heads + head) * D + vector * 8u, D - vector * 8u);
  {% endif %}
}
{% endfor %}

fn score4(at: u32) -> vec4f { return bitcast<vec4f>(scores[at]); }
fn pack4(four: vec4f) -> vec2u { return vec2u(pack2x16float(four.xy), pack2x16float(four.zw)); }

// Masks and biases those of a row's scores, for keys [first, last), that need it.
fn adjust(row: u32, head: u32, query: u32, key0: u32, first: u32, last: u32, end: u32) {
    for (var key = {{ "first" if type.bias else "max(first, end - 1u)" }}; key < last; key = min(key + 1u, last)) {
        let at = row * S_PITCH + (key - key0) / 4u;
        scores[at][key % 4u] = bitcast<u32>(adjusted(bitcast<f32>(scores[at][key % 4u]), head, query, key, end));
    }
}

fn row_top(row: u32) -> f32 {
    var four = score4(row * S_PITCH);
    for (var n = 1u; n < KEYS / 4u; n++) { four = max(four, score4(row * S_PITCH + n)); }
    return max(max(four.x, four.y), max(four.z, four.w)) * p.scale * LOG2_E;
}

{# The key (axis 0) or vector (axis 1) of an invocation's n-th load; a constant step apart where sizes allow. #}
{% macro place(n, axis) %}
  {%- if THREADS % (WIDTH // 8) == 0 %}{{ ["t / VECTORS + %du" % (n * THREADS * 8 // WIDTH), "t % VECTORS"][axis] }}
  {%- else %}(t + {{ n * THREADS }}u) {{ "/%"[axis] }} VECTORS{% endif %}
{%- endmacro %}
{% macro fetch(name, key0) %}
  {% for n in LOADS %}
            {{ jobs.guard(n, JOBS, THREADS) }}{ next_{{ name }}{{ n }} = load_{{ name }}(min({{ key0 }} + {{ place(n, 0) }}, end - 1u), head, {{ place(n, 1) }}); }
  {% endfor %}
{% endmacro %}
{% macro put(name, source="next") %}
  {% for n in LOADS %}
            {{ jobs.guard(n, JOBS, THREADS) }}{ staged_{{ name }}[({{ place(n, 0) }}) * KV_PITCH + {{ place(n, 1) }}] = {{ source }}_{{ name }}{{ n }}; }
  {% endfor %}
{% endmacro %}
{% macro multiply_keys() %}
  {% for d in DEPTHS %}
    {% for j in OWN_KEYS %}
            let k{{ d }}_{{ j }} = subgroupMatrixLoad<Right, col_major>(&staged_k, own_key * KV_PITCH + ({{ j }}u * FN * KV_PITCH + {{ d }}u * FK / 8u), KV_PITCH);
    {% endfor %}
  {% endfor %}
  {% for d in DEPTHS %}
    {% for j in OWN_KEYS %}
      {% for i in DOWN %}
        {% if d == 0 %}
            var s{{ i }}_{{ j }} = Sum();
        {% endif %}
            s{{ i }}_{{ j }} = subgroupMatrixMultiplyAccumulate(q{{ i }}_{{ d }}, k{{ d }}_{{ j }}, s{{ i }}_{{ j }});
      {% endfor %}
    {% endfor %}
  {% endfor %}
{% endmacro %}
{% macro in_scores(i, j) %}&scores, (own_row + {{ i }}u * FM) * S_PITCH + own_key / 4u + {{ j }}u * FN / 4u{% endmacro %}
{% macro put_scores() %}
  {% for j in OWN_KEYS %}
    {% for i in DOWN %}
            subgroupMatrixStore<row_major>({{ in_scores(i, j) }}, s{{ i }}_{{ j }}, S_PITCH);
    {% endfor %}
  {% endfor %}
{% endmacro %}
{# P.V is cut into slices: FK keys by FN channels. #}
{% set CHANNELS = OWN_CHANNELS | length %}
{% macro load_values() %}
  {% for n in SLICES %}
    {% set j, d = n // CHANNELS, n % CHANNELS %}
    {% for i in DOWN if d == 0 %}
            let w{{ i }}_{{ j }} = subgroupMatrixLoad<Left, row_major>(&weights, own_row * P_PITCH + ({{ i }}u * FM * P_PITCH + {{ j }}u * FK / 8u), P_PITCH);
    {% endfor %}
            let v{{ n }} = subgroupMatrixLoad<Right, row_major>(&staged_v, own_channel / 8u + ({{ j }}u * FK * KV_PITCH + {{ d }}u * FN / 8u), KV_PITCH);
  {% endfor %}
{% endmacro %}
{% macro add_values() %}
  {% for n in SLICES %}
    {% for i in DOWN %}
            o{{ i }}_{{ n % CHANNELS }} = subgroupMatrixMultiplyAccumulate(w{{ i }}_{{ n // CHANNELS }}, v{{ n }}, o{{ i }}_{{ n % CHANNELS }});
    {% endfor %}
  {% endfor %}
{% endmacro %}
{# Passes the result through `scores`, each subgroup using the columns of its keys. The caller's code gets the first
   of each subgroup's channels that is there, and how many are. #}
{% macro visit_result(reload) %}
  {% for group in OWN_CHANNELS | batch(OWN_KEYS | length) %}
            workgroupBarrier();
    {% for d in group %}
      {% for i in DOWN %}
            subgroupMatrixStore<row_major>({{ in_scores(i, d - group[0]) }}, o{{ i }}_{{ d }}, S_PITCH);
      {% endfor %}
    {% endfor %}
            workgroupBarrier();
{{ caller(group[0] * matrix.n, group | length * matrix.n) }}
    {% if reload %}
            workgroupBarrier();
      {% for d in group %}
        {% for i in DOWN %}
            o{{ i }}_{{ d }} = subgroupMatrixLoad<Sum, row_major>({{ in_scores(i, d - group[0]) }}, S_PITCH);
        {% endfor %}
      {% endfor %}
    {% endif %}
  {% endfor %}
{% endmacro %}

{{ fragments.entry() }} {
    let t = subgroup * LANES + lane;
    let head = group.y;
    let query0 = group.x * QUERIES;
    let start = group.z * p.span;
    let end = min(start + p.span, p.keys);
    // The subgroup's fragments.
    let own_row = subgroup / ACROSS * {{ tile.rows }}u;
    let own_key = subgroup % ACROSS * (KEYS / ACROSS);
    let own_channel = subgroup % ACROSS * (8u * VECTORS / ACROSS);
    // The lane's part of the softmax.
    let row = t % QUERIES;
    let part = t / QUERIES;
    let own_scores = row * S_PITCH + part * 2u * OWN;
    let own_weights = row * P_PITCH + part * OWN;
    let flip = t / 4u % 2u;
    let scale = p.scale * LOG2_E;

    // Queries reach their fragments through `scores`, 2 * KEYS channels at a time.
{% for depths in DEPTHS | batch(2 * tile.keys // matrix.k) %}
  {% set COUNT = depths | length * matrix.k // 8 %}
    for (var n = 0u; n < {{ -(-tile.queries * COUNT // THREADS) }}u; n++) {
        let job = n * THREADS + t;
        if job < QUERIES * {{ COUNT }}u {
            let query = min(query0 + job / {{ COUNT }}u, p.queries - 1u);
            scores[job / {{ COUNT }}u * S_PITCH + job % {{ COUNT }}u] = load_q(query, head, {{ depths[0] }}u * FK / 8u + job % {{ COUNT }}u);
        }
    }
    workgroupBarrier();
  {% for d in depths %}
    {% for i in DOWN %}
    let q{{ i }}_{{ d }} = subgroupMatrixLoad<Left, row_major>(&scores, (own_row + {{ i }}u * FM) * S_PITCH + {{ d - depths[0] }}u * FK / 8u, S_PITCH);
    {% endfor %}
  {% endfor %}
    workgroupBarrier();
{% endfor %}

{% for d in OWN_CHANNELS %}
  {% for i in DOWN %}
    var o{{ i }}_{{ d }} = Sum();
  {% endfor %}
{% endfor %}
    var top = FLOOR;  // in log2 units
    var total = 0.0;
    var key0 = start;
    loop {
{% for n in LOADS %}
        var next_k{{ n }}: vec4u;
        var next_v{{ n }}: vec4u;
{% endfor %}
        // Fill the pipeline at key0, and raise each row's maximum to that of these keys.
        {
{{ fetch("k", "key0") }}
{{ fetch("v", "key0") }}
{{ put("k") }}
{{ fetch("k", "key0 + KEYS") }}
            workgroupBarrier();
{{ multiply_keys() }}
{{ put_scores() }}
            workgroupBarrier();
{{ put("k") }}
{{ fetch("k", "key0 + 2u * KEYS") }}
            adjust(row, head, query0 + row, key0, key0 + part * 8u * OWN, key0 + (part + 1u) * 8u * OWN, end);
            if t == 0u { atomicStore(&overflow, 0u); }
            workgroupBarrier();
        }
        let resumed = key0;
        let new_top = max(top, row_top(row));
        let shrink = exp2(top - new_top);
        top = new_top;
        total *= shrink;
        if key0 != start {
            var kept: array<vec4u, 2u * OWN>;
            for (var n = 0u; n < 2u * OWN; n++) { kept[n] = scores[own_scores + n]; }
{% call(channel, count) visit_result(true) %}
            for (var n = 0u; n < 2u * OWN; n++) { scores[own_scores + n] = bitcast<vec4u>(score4(own_scores + n) * shrink); }
{% endcall %}
            workgroupBarrier();
            for (var n = 0u; n < 2u * OWN; n++) { scores[own_scores + n] = kept[n]; }
        }

        loop {
            // A wait for one load is a wait for all, so keys and values are fetched together, a whole step ahead. The
            // condition also keeps the driver from moving these loads down to their use.
{% for n in LOADS %}
            let held_k{{ n }} = next_k{{ n }};
{% endfor %}
{{ put("v") }}
            if key0 + KEYS < end {
{{ fetch("k", "key0 + 3u * KEYS") }}
{{ fetch("v", "key0 + KEYS") }}
            }
            // Lanes with `flip` read each pair of vectors backwards, which keeps eight neighbours in different banks.
{% for n in range(OWN) %}
            let first{{ n }} = score4((own_scores + flip) + {{ 2 * n }}u);
            let second{{ n }} = score4((own_scores + 1u - flip) + {{ 2 * n }}u);
{% endfor %}
{{ multiply_keys() }}
{% for n in range(OWN) %}
            let one{{ n }} = exp2(first{{ n }} * scale - top);
            let other{{ n }} = exp2(second{{ n }} * scale - top);
            let eight{{ n }} = vec4u(pack4(one{{ n }}), pack4(other{{ n }}));
            weights[own_weights + {{ n }}u] = select(eight{{ n }}, eight{{ n }}.zwxy, flip == 1u);
{% endfor %}
            let added = dot({% for n in range(OWN) %}{{ " + " if n }}(one{{ n }} + other{{ n }}){% endfor %}, vec4f(1.0));
            if added > HEADROOM && key0 != resumed { atomicStore(&overflow, 1u); }
            if workgroupUniformLoad(&overflow) != 0u { break; }

            total += added;
            // The driver keeps these in order: the fragments are on their way before the scores are written.
{{ load_values() }}
{{ put_scores() }}
{{ add_values() }}
{{ put("k", "held") }}
            workgroupBarrier();
            key0 = min(key0 + KEYS, end);
            if {{ "true" if type.bias else "key0 + KEYS >= end" }} {
                if key0 == end { break; }
                adjust(row, head, query0 + row, key0, key0 + part * 8u * OWN, key0 + (part + 1u) * 8u * OWN, end);
            }
        }
        if key0 == end { break; }
    }

    // Each row's denominator is gathered in `weights`, which has no other use now.
    weights[own_weights].x = bitcast<u32>(total);
    workgroupBarrier();
    if part == 0u {
        for (var n = 1u; n < THREADS / QUERIES; n++) { total += bitcast<f32>(weights[own_weights + n * OWN].x); }
        total = max(total, 1e-30);
        weights[own_weights].x = bitcast<u32>(1.0 / total);
        if query0 + row < p.queries { put_mass(slot(group.z, query0 + row, head), top + log2(total)); }
    }
{% call(first, count) visit_result(false) %}
            for (var n = 0u; n < 2u * OWN; n++) {
                let line = (n * THREADS + t) / (KEYS / 4u);
                let quad = (n * THREADS + t) % (KEYS / 4u);
                let column = 4u * quad % (KEYS / ACROSS);
                let channel = 4u * quad / (KEYS / ACROSS) * (8u * VECTORS / ACROSS) + {{ first }}u + column;
                let value = score4(line * S_PITCH + quad) * bitcast<f32>(weights[line * P_PITCH].x);
                if query0 + line < p.queries && column < {{ count }}u && channel < D { put_result(slot(group.z, query0 + line, head), channel, value); }
            }
{% endcall %}
}
