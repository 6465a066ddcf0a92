// Flash attention on the matrix units.
//
// Contract  o[i, h] = sum_j softmax_j(scale * q[i, h] . k[j, h] + bias[h, i, j]) * v[j, h], summed in f32.
// Layout    q, o: [queries, heads, D]. k, v: [keys, heads, D]. q, k and v are f16 or i8. See scores.wgsl and result.wgsl.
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
// Bytes     i8 values become f16 as they are staged. So do queries and keys, unless the units take BYTES; either way
//           their scales are applied to the scores.
// Given     D; tile; BYTES.
{% import "common/access.wgsl" as access with context %}
{% import "common/fragments.wgsl" as fragments with context %}
{% include "common/matrix.wgsl" %}
{% include "attention/scores.wgsl" %}
{% set SCALED = type.q == "i8" %}
{% for name in ["q", "k"] %}
{{ access.input_bytes(name) if BYTES else access.input8(name, D % 8 == 0) }}
{% endfor %}
{% if SCALED %}
var<storage, read> v: array<vec4u>;
fn v_vector(index: u32) -> vec4u { return v[index]; }
{% else %}
{{ access.input8("v", D % 8 == 0) }}
{% endif %}
{% include "attention/result.wgsl" %}

{% set THREADS = tile.down * tile.across * matrix.lanes %}
{% set WIDTH = tile.width(D) %}
{% set DOWN = range(tile.rows // matrix.m) %}
{% set OWN_KEYS = range(tile.keys // tile.across // matrix.n) %}
{% set OWN_CHANNELS = range(WIDTH // tile.across // matrix.n) %}
{% set OWN = tile.keys // 8 * tile.queries // THREADS %}
{% set KIND, EACH, DEEP = ("Byte", matrix.vector_bytes, matrix.byte_k) if BYTES else ("", 8, matrix.k) %}
{% set DEPTHS, STRIDE = range(WIDTH // DEEP), DEEP // EACH %}
{% set SLICES = range(tile.keys // matrix.k * OWN_CHANNELS | length) | list %}
{# The elements that one load brings, the loads that make a row, and an invocation's loads in one step. #}
{% set BRINGS = {"q": EACH, "k": EACH, "v": 16 if SCALED else 8} %}
{% set IN_ROW = {"k": WIDTH // BRINGS.k, "v": WIDTH // BRINGS.v} %}
{% set LOADS = {"k": range(-(-tile.keys * IN_ROW.k // THREADS)), "v": range(-(-tile.keys * IN_ROW.v // THREADS))} %}
const THREADS = {{ THREADS }}u;
const QUERIES = {{ tile.queries }}u;
const KEYS = {{ tile.keys }}u;
const ACROSS = {{ tile.across }}u;
const VECTORS = {{ WIDTH // 8 }}u;  // of a head, padded with zeros to whole fragments
const OWN = {{ OWN }}u;  // the groups of eight keys that a lane takes from its row
const HEADROOM = 32768.0;

// Pitches are chosen against bank conflicts: odd where fragments are loaded, 2 mod 4 where they are stored.
const K_PITCH = {{ IN_ROW.k }}u | 1u;
const V_PITCH = VECTORS + 1u;
const S_PITCH = KEYS / 4u + 2u;
const P_PITCH = (KEYS / 8u) | 1u;
var<workgroup> staged_k: array<vec4u, KEYS * K_PITCH>;
var<workgroup> staged_v: array<vec4u, KEYS * V_PITCH>;
var<workgroup> scores: array<vec4u, QUERIES * S_PITCH>;  // f32
var<workgroup> weights: array<vec4u, QUERIES * P_PITCH>;  // f16
var<workgroup> overflow: atomic<u32>;
{% if SCALED %}
var<workgroup> key_scales: array<vec4f, KEYS / 4u>;  // of the keys in `scores`
{% endif %}

{% for name in ["q", "k", "v"] %}
fn load_{{ name }}(row: u32, head: u32, vector: u32) -> vec4u {
  {% if D != WIDTH %}
    if vector * {{ BRINGS[name] }}u >= D { return vec4u(); }
  {% endif %}
  {% if D % 8 == 0 %}
    return {{ name }}_vector(row * (p.heads * {{ D // BRINGS[name] }}u) + (head * {{ D // BRINGS[name] }}u + vector));
  {% else %}
    return {{ name }}8((row * p.heads + head) * D + vector * 8u, D - vector * 8u);
  {% endif %}
}
{% endfor %}

fn score4(at: u32) -> vec4f { return bitcast<vec4f>(scores[at]); }
fn raw4(row: u32, quad: u32) -> vec4f {
    return vec4f(bitcast<vec4<{{ "i32" if BYTES else "f32" }}>>(scores[row * S_PITCH + quad])){{ " * key_scales[quad]" if SCALED }};
}
fn pack4(four: vec4f) -> vec2u { return vec2u(pack2x16float(four.xy), pack2x16float(four.zw)); }

// Masks and biases those of a row's scores, for keys [first, last), that need it.
fn adjust(row: u32, head: u32, query: u32, key0: u32, first: u32, last: u32, end: u32) {
    for (var key = {{ "first" if type.bias else "max(first, end - 1u)" }}; key < last; key = min(key + 1u, last)) {
        let at = row * S_PITCH + (key - key0) / 4u;
{% if SCALED %}
        if key >= end { scores[at][key % 4u] = bitcast<u32>({{ "i32" if BYTES else "f32" }}(-0x40000000)); }  // times a huge scale
{% else %}
        scores[at][key % 4u] = bitcast<u32>(adjusted(bitcast<f32>(scores[at][key % 4u]), head, query, key, end));
{% endif %}
    }
}

fn row_top(row: u32) -> f32 {
    var four = raw4(row, 0u);
    for (var n = 1u; n < KEYS / 4u; n++) { four = max(four, raw4(row, n)); }
    return max(max(four.x, four.y), max(four.z, four.w));
}

{% macro guard(name, n) %}{{ "if t < %du " % (tile.keys * IN_ROW[name] % THREADS) if (n + 1) * THREADS > tile.keys * IN_ROW[name] }}{% endmacro %}
{# The key (axis 0) or vector (axis 1) of an invocation's n-th load; a constant step apart where sizes allow. #}
{% macro place(name, n, axis) %}
  {%- set row = IN_ROW[name] %}
  {%- if THREADS % row == 0 %}{{ ["t / %du + %du" % (row, n * THREADS // row), "t %% %du" % row][axis] }}
  {%- else %}(t + {{ n * THREADS }}u) {{ "/%"[axis] }} {{ row }}u{% endif %}
{%- endmacro %}
{% macro fetch(name, key0) %}
  {% for n in LOADS[name] %}
            {{ guard(name, n) }}{
                let key = min({{ key0 }} + {{ place(name, n, 0) }}, end - 1u);
                next_{{ name }}{{ n }} = load_{{ name }}(key, head, {{ place(name, n, 1) }});
    {% if SCALED and name == "v" %}
                next_v_scale{{ n }} = v_scales[key * p.heads + head];
    {% endif %}
            }
  {% endfor %}
{% endmacro %}
{# Stages the scales of the keys from `key0` on, and fetches the next. #}
{% macro pass_key_scales(key0) %}
  {% if SCALED %}
            if t < KEYS {
                key_scales[t / 4u][t % 4u] = select(1e20, next_k_scale, {{ key0 }} + t < end);
                next_k_scale = k_scales[min({{ key0 }} + KEYS + t, end - 1u) * p.heads + head];
            }
  {% endif %}
{% endmacro %}
{# The condition also keeps the driver from moving these loads down to their use. #}
{% macro prefetch(name, key0) %}
            if {{ key0 }} < end {
{{ fetch(name, key0) }}
            }
{% endmacro %}
{% macro put(name) %}
  {% for n in LOADS[name] %}
    {% if SCALED and name == "v" %}
            {{ guard(name, n) }}{
                let at = ({{ place(name, n, 0) }}) * V_PITCH + 2u * ({{ place(name, n, 1) }});
                staged_v[at + flip] = wide_v{{ n }}[0];
                staged_v[at + 1u - flip] = wide_v{{ n }}[1];
            }
    {% else %}
            {{ guard(name, n) }}{ staged_{{ name }}[({{ place(name, n, 0) }}) * {{ name | upper }}_PITCH + {{ place(name, n, 1) }}] = next_{{ name }}{{ n }}; }
    {% endif %}
  {% endfor %}
{% endmacro %}
{# Turns the values that were fetched into f16. That belongs in the second phase, where the lanes have little to do. #}
{% macro widen_values() %}
  {% for n in LOADS.v %}
            let bytes{{ n }} = select(next_v{{ n }}, next_v{{ n }}.zwxy, flip == 1u);
            wide_v{{ n }} = array(widen(bytes{{ n }}.xy, f16(next_v_scale{{ n }})), widen(bytes{{ n }}.zw, f16(next_v_scale{{ n }})));
  {% endfor %}
{% endmacro %}
{% macro multiply_keys() %}
  {% for d in DEPTHS %}
    {% for j in OWN_KEYS %}
            let k{{ d }}_{{ j }} = subgroupMatrixLoad<{{ KIND }}Right, col_major>(&staged_k, own_key * K_PITCH + ({{ j }}u * FN * K_PITCH + {{ d * STRIDE }}u), K_PITCH);
    {% endfor %}
  {% endfor %}
  {% for d in DEPTHS %}
    {% for j in OWN_KEYS %}
      {% for i in DOWN %}
        {% if d == 0 %}
            var s{{ i }}_{{ j }} = {{ KIND }}Sum();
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
{% macro load_values(slices) %}
  {% for n in slices %}
    {% set j, d = n // CHANNELS, n % CHANNELS %}
    {% for i in DOWN if d == 0 %}
            let w{{ i }}_{{ j }} = subgroupMatrixLoad<Left, row_major>(&weights, own_row * P_PITCH + ({{ i }}u * FM * P_PITCH + {{ j }}u * FK / 8u), P_PITCH);
    {% endfor %}
            let v{{ n }} = subgroupMatrixLoad<Right, row_major>(&staged_v, own_channel / 8u + ({{ j }}u * FK * V_PITCH + {{ d }}u * FN / 8u), V_PITCH);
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
    let scale = p.scale * LOG2_E{{ " * q_scales[min(query0 + row, p.queries - 1u) * p.heads + head]" if SCALED }};

    // Queries reach their fragments through `scores`, KEYS / 4 vectors of each at a time.
{% for depths in DEPTHS | batch(tile.keys // 4 // STRIDE) %}
  {% set COUNT = depths | length * STRIDE %}
    for (var n = 0u; n < {{ -(-tile.queries * COUNT // THREADS) }}u; n++) {
        let job = n * THREADS + t;
        if job < QUERIES * {{ COUNT }}u {
            let query = min(query0 + job / {{ COUNT }}u, p.queries - 1u);
            scores[job / {{ COUNT }}u * S_PITCH + job % {{ COUNT }}u] = load_q(query, head, {{ depths[0] * STRIDE }}u + job % {{ COUNT }}u);
        }
    }
    workgroupBarrier();
  {% for d in depths %}
    {% for i in DOWN %}
    let q{{ i }}_{{ d }} = subgroupMatrixLoad<{{ KIND }}Left, row_major>(&scores, (own_row + {{ i }}u * FM) * S_PITCH + {{ (d - depths[0]) * STRIDE }}u, S_PITCH);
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
{% for name in LOADS %}{% for n in LOADS[name] %}
        var next_{{ name }}{{ n }}: vec4u;
{% endfor %}{% endfor %}
{% if SCALED %}
  {% for n in LOADS.v %}
        var next_v_scale{{ n }}: f32;
        var wide_v{{ n }}: array<vec4u, 2>;
  {% endfor %}
        var next_k_scale = k_scales[min(key0 + t % KEYS, end - 1u) * p.heads + head];
{% endif %}
        // Fill the pipeline at key0, and raise each row's maximum to that of these keys.
        {
{{ fetch("k", "key0") }}
{{ fetch("v", "key0") }}
{{ put("k") }}
{{ fetch("k", "key0 + KEYS") }}
            workgroupBarrier();
{{ multiply_keys() }}
{{ put_scores() }}
{{ pass_key_scales("key0") }}
            workgroupBarrier();
{{ put("k") }}
{{ fetch("k", "key0 + 2u * KEYS") }}
{% if SCALED %}
{{ widen_values() }}
{{ fetch("v", "key0 + KEYS") if tile.order != 1 }}
{% endif %}
            adjust(row, head, query0 + row, key0, key0 + part * 8u * OWN, key0 + (part + 1u) * 8u * OWN, end);
            if t == 0u { atomicStore(&overflow, 0u); }
            workgroupBarrier();
        }
        let resumed = key0;
        let new_top = max(top, row_top(row) * scale);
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
            // Lanes with `flip` read each pair of vectors backwards, which keeps eight neighbours in different banks.
{% for n in range(OWN) %}
            let first{{ n }} = raw4(row, (part * 2u * OWN + flip) + {{ 2 * n }}u);
            let second{{ n }} = raw4(row, (part * 2u * OWN + 1u - flip) + {{ 2 * n }}u);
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
{{ put("v") }}
{{ prefetch("v", "key0 + KEYS") if not SCALED or tile.order == 1 }}
            if workgroupUniformLoad(&overflow) != 0u { break; }

            total += added;
            // The driver keeps these in order: the first fragments are on their way before the scores are written.
{{ load_values(SLICES[:4]) }}
{{ put_scores() }}
{{ load_values(SLICES[4:]) }}
{{ add_values() }}
{{ put("k") }}
{{ pass_key_scales("key0 + KEYS") }}
{% if SCALED %}
            {{ "if key0 + KEYS < end " if tile.order != 2 }}{
{{ widen_values() }}
{{ fetch("v", "key0 + 2u * KEYS") if tile.order == 0 }}
            }
{{ prefetch("v", "key0 + 2u * KEYS") if tile.order == 2 }}
{% endif %}
{{ prefetch("k", "key0 + 3u * KEYS") }}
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
                let value = score4(line * S_PITCH + quad){{ ".xzyw" if SCALED }} * bitcast<f32>(weights[line * P_PITCH].x);
                if query0 + line < p.queries && column < {{ count }}u && channel < D { put_result(slot(group.z, query0 + line, head), channel, value); }
            }
{% endcall %}
}
