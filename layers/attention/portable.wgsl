// Flash attention in core WGSL.
//
// Contract  o[i, h] = sum_j softmax_j(scale * q[i, h] . k[j, h] + bias[h, i, j]) * v[j, h], all in f32.
// Layout    q, o: [queries, heads, D]. k, v: [keys, heads, D]. See scores.wgsl and result.wgsl.
// Tile      A workgroup owns tile.queries queries of one head and takes keys tile.keys at a time with a running
//           softmax. An invocation keeps 8 queries' scores and results in registers, and tile.across of them share
//           those queries. Both products stage their operands in slices. Grid: (query tiles, heads, spans of keys).
// Given     D; tile.
{% import "common/access.wgsl" as access with context %}
{% include "attention/scores.wgsl" %}
{% for name in ["q", "k", "v"] %}
{{ access.input4(name, D % 4 == 0) }}
{% endfor %}
{% include "attention/result.wgsl" %}

{% set KEY_QUADS = range(tile.keys // 4 // tile.across) %}
{% set CHANNEL_QUADS = range(-(-D // (4 * tile.across))) %}
{% set UNROLL = 1 if cpu else tile.across %}
const TX = {{ tile.across }}u;
const TY = {{ tile.queries // 8 }}u;
const THREADS = TX * TY;
const KEYS = {{ tile.keys }}u;
const SLICE = TX;  // channels of Q.K, and keys of P.V, staged at once
const V_QUADS = {{ CHANNEL_QUADS | length }}u * TX;
const LEFT_PITCH = 2u * TY + 1u;
const RIGHT_PITCH = max(KEYS / 4u, V_QUADS) + 1u;

var<workgroup> left: array<vec4f, SLICE * LEFT_PITCH>;  // [channel or key][quad of queries]
var<workgroup> right: array<vec4f, SLICE * RIGHT_PITCH>;  // [channel][quad of keys], or [key][quad of channels]

{% macro stage_transposed(name, target, quads) %}
fn stage_{{ name }}(first: u32, end: u32, head: u32, channel0: u32, t: u32) {
    for (var job = t; job < {{ quads }} * SLICE / 4u; job += THREADS) {
        let c = job % (SLICE / 4u) * 4u;
        let quad = job / (SLICE / 4u);
        var block = mat4x4f();
        if channel0 + c < D {
        {% for i in range(4) %}
            block[{{ i }}] = {{ name }}4((min(first + 4u * quad + {{ i }}u, end - 1u) * p.heads + head) * D + channel0 + c, D - channel0 - c);
        {% endfor %}
        }
        let turned = transpose(block);
    {% for i in range(4) %}
        {{ target }}[(c + {{ i }}u) * {{ target | upper }}_PITCH + quad] = turned[{{ i }}];
    {% endfor %}
    }
}
{% endmacro %}
{{ stage_transposed("q", "left", "2u * TY") }}
{{ stage_transposed("k", "right", "KEYS / 4u") }}

// Row n of the slice is key first + 4n: the key whose P comes from the invocations with tx = n.
fn stage_v(first: u32, end: u32, head: u32, t: u32) {
    for (var job = t; job < SLICE * V_QUADS; job += THREADS) {
        let channel = job % V_QUADS * 4u;
        var four = vec4f();
        if channel < D { four = v4((min(first + job / V_QUADS * 4u, end - 1u) * p.heads + head) * D + channel, D - channel); }
        right[job / V_QUADS * RIGHT_PITCH + job % V_QUADS] = four;
    }
}

{# sums{h}_{j} is a mat4x4f whose column e holds, for element e of this invocation's j-th quad, the four queries of half h. #}
{% macro multiply(sums, quads) %}
            for (var n = 0u; n < SLICE; n += {{ UNROLL }}u) {
  {% for u in range(UNROLL) %}
                {
                    let a0 = left[(n + {{ u }}u) * LEFT_PITCH + ty];
                    let a1 = left[(n + {{ u }}u) * LEFT_PITCH + TY + ty];
    {% for j in quads %}
                    let b{{ j }} = right[(n + {{ u }}u) * RIGHT_PITCH + {{ j }}u * TX + tx];
      {% for e in range(4) %}
                    {{ sums }}0_{{ j }}[{{ e }}] += a0 * b{{ j }}[{{ e }}];
                    {{ sums }}1_{{ j }}[{{ e }}] += a1 * b{{ j }}[{{ e }}];
      {% endfor %}
    {% endfor %}
                }
  {% endfor %}
            }
{% endmacro %}
{# Combines name0 and name1 over the invocations that share their queries. #}
{% macro across_sharers(name, combine) %}
        left[tx * LEFT_PITCH + ty] = {{ name }}0;
        left[tx * LEFT_PITCH + TY + ty] = {{ name }}1;
        workgroupBarrier();
        {{ name }}0 = left[ty];
        {{ name }}1 = left[TY + ty];
        for (var n = 1u; n < TX; n++) {
            {{ name }}0 = {{ combine % (name ~ "0", "left[n * LEFT_PITCH + ty]") }};
            {{ name }}1 = {{ combine % (name ~ "1", "left[n * LEFT_PITCH + TY + ty]") }};
        }
        workgroupBarrier();
{% endmacro %}

fn adjusted4(block: mat4x4f, head: u32, query: u32, key: u32, end: u32) -> mat4x4f {
    var result = block;
{% for e in range(4) %}
  {% for i in range(4) %}
    result[{{ e }}][{{ i }}] = adjusted(block[{{ e }}][{{ i }}], head, query + {{ i }}u, key + {{ e }}u, end);
  {% endfor %}
{% endfor %}
    return result;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) t: u32) {
    let tx = t % TX;
    let ty = t / TX;
    let head = group.y;
    let query0 = group.x * 8u * TY;
    let start = group.z * p.span;
    let end = min(start + p.span, p.keys);
    let scale = p.scale * LOG2_E;
{% for h in range(2) %}
    let query_half{{ h }} = query0 + ({{ h }}u * TY + ty) * 4u;
    var top{{ h }} = vec4f(FLOOR);
    var total{{ h }} = vec4f();
  {% for j in CHANNEL_QUADS %}
    var o{{ h }}_{{ j }} = mat4x4f();
  {% endfor %}
{% endfor %}

    for (var key0 = start; key0 < end; key0 += KEYS) {
{% for h in range(2) %}
  {% for j in KEY_QUADS %}
        var s{{ h }}_{{ j }} = mat4x4f();
  {% endfor %}
{% endfor %}
        for (var channel0 = 0u; channel0 < D; channel0 += SLICE) {
            stage_q(query0, p.queries, head, channel0, t);
            stage_k(key0, end, head, channel0, (t + THREADS / 2u) % THREADS);
            workgroupBarrier();
{{ multiply("s", KEY_QUADS) }}
            workgroupBarrier();
        }
        if {{ "true" if type.bias else "key0 + KEYS >= end" }} {
{% for h in range(2) %}
  {% for j in KEY_QUADS %}
            s{{ h }}_{{ j }} = adjusted4(s{{ h }}_{{ j }}, head, query_half{{ h }}, key0 + ({{ j }}u * TX + tx) * 4u, end);
  {% endfor %}
{% endfor %}
        }

{% for h in range(2) %}
        var new_top{{ h }} = top{{ h }};
  {% for j in KEY_QUADS %}
        new_top{{ h }} = max(new_top{{ h }}, scale * max(max(s{{ h }}_{{ j }}[0], s{{ h }}_{{ j }}[1]), max(s{{ h }}_{{ j }}[2], s{{ h }}_{{ j }}[3])));
  {% endfor %}
{% endfor %}
{{ across_sharers("new_top", "max(%s, %s)") }}
{% for h in range(2) %}
        let shrink{{ h }} = exp2(top{{ h }} - new_top{{ h }});
        top{{ h }} = new_top{{ h }};
        total{{ h }} *= shrink{{ h }};
  {% for j in CHANNEL_QUADS %}
    {% for e in range(4) %}
        o{{ h }}_{{ j }}[{{ e }}] *= shrink{{ h }};
    {% endfor %}
  {% endfor %}
{% endfor %}

        // Each round takes the first score of every invocation and moves the rest up, so no register is indexed.
        for (var round = 0u; round < KEYS / TX; round++) {
{% for h in range(2) %}
            let weight{{ h }} = exp2(s{{ h }}_0[0] * scale - top{{ h }});
            total{{ h }} += weight{{ h }};
            left[tx * LEFT_PITCH + {{ h }}u * TY + ty] = weight{{ h }};
  {% for n in range(4 * KEY_QUADS | length - 1) %}
            s{{ h }}_{{ n // 4 }}[{{ n % 4 }}] = s{{ h }}_{{ (n + 1) // 4 }}[{{ (n + 1) % 4 }}];
  {% endfor %}
{% endfor %}
            stage_v(key0 + round / 4u * 4u * TX + round % 4u, end, head, t);
            workgroupBarrier();
{{ multiply("o", CHANNEL_QUADS) }}
            workgroupBarrier();
        }
    }

{{ across_sharers("total", "%s + %s") }}
{% for h in range(2) %}
  {% for j in CHANNEL_QUADS %}
    let by_query{{ h }}_{{ j }} = transpose(o{{ h }}_{{ j }});
  {% endfor %}
  {% for i in range(4) %}
    if query_half{{ h }} + {{ i }}u < p.queries {
        let at = slot(group.z, query_half{{ h }} + {{ i }}u, head);
        let sum = max(total{{ h }}[{{ i }}], 1e-30);
        if tx == 0u { put_mass(at, top{{ h }}[{{ i }}] + log2(sum)); }
    {% for j in CHANNEL_QUADS %}
        if ({{ j }}u * TX + tx) * 4u < D { put_result(at, ({{ j }}u * TX + tx) * 4u, by_query{{ h }}_{{ j }}[{{ i }}] / sum); }
    {% endfor %}
    }
  {% endfor %}
{% endfor %}
}
