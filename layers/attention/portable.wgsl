// Flash attention in core WGSL.
//
// Contract  o[i, h] = sum_j softmax_j(scale * q[i, h] . k[j, h] + bias[h, i, j]) * v[j, h], all in f32.
// Layout    q, o: [queries, heads, D]. k, v: [keys, heads, D]. See scores.wgsl and result.wgsl.
// Tile      A workgroup owns tile.queries queries of one head and takes keys tile.keys at a time with a running
//           softmax. An invocation keeps 8 queries' scores and results in registers, and tile.across of them share
//           those queries. Both products stage their operands in slices; if an invocation has little of one to load,
//           it fetches the next while this one is multiplied. Grid: (query tiles, heads, spans of keys).
// Given     D; tile; DOUBLE, to stage into two copies in turn, with one barrier a slice in place of two.
{% import "common/access.wgsl" as access with context %}
{% import "common/jobs.wgsl" as jobs %}
{% include "attention/scores.wgsl" %}
{% set HALVES = D % 4 == 0 and type.q == type.k == type.v == "f16" %}
alias Loaded = vec4<{{ "f16" if HALVES else "f32" }}>;
{% for name in ["q", "k", "v"] %}
{{ access.input4(name, D % 4 == 0, HALVES) }}
fn load_{{ name }}(token: u32, head: u32, channel: u32) -> Loaded {
  {% if D % 4 == 0 %}
    return {{ name }}_vector((token * p.heads + head) * (D / 4u) + channel / 4u);
  {% else %}
    return {{ name }}4((token * p.heads + head) * D + channel, D - channel);
  {% endif %}
}
{% endfor %}
{% include "attention/result.wgsl" %}

{% set KEY_QUADS = range(tile.keys // 4 // tile.across) %}
{% set CHANNEL_QUADS = range(-(-D // (4 * tile.across))) %}
{% set UNROLL = 1 if cpu else tile.across %}
{% set THREADS = tile.threads %}
{% set JOBS = {"qk": (tile.queries + tile.keys) * tile.across // 16, "v": tile.across ** 2 * CHANNEL_QUADS | length} %}
{% set AHEAD = JOBS.v <= 4 * THREADS %}
const TX = {{ tile.across }}u;
const TY = {{ tile.queries // 8 }}u;
const THREADS = TX * TY;
const KEYS = {{ tile.keys }}u;
const SLICE = TX;  // channels of Q.K, and keys of P.V, staged at once
const V_QUADS = {{ CHANNEL_QUADS | length }}u * TX;
const LEFT_PITCH = 2u * TY + 1u;
const RIGHT_PITCH = max(KEYS / 4u, V_QUADS) + 1u;

const Q_JOBS = 2u * TY * SLICE / 4u;
const LAST_QUAD = (D - 1u) / 4u * 4u;

var<workgroup> left: array<vec4f, {{ "2u * " if DOUBLE }}SLICE * LEFT_PITCH>;  // [channel or key][quad of queries]
var<workgroup> right: array<vec4f, {{ "2u * " if DOUBLE }}SLICE * RIGHT_PITCH>;  // [channel][quad of keys], or [key][quad of channels]
{{ "var<private> side: u32;" if DOUBLE else "const side = 0u;" }}  // the first row of the copy in use
{% set DONE = "side = SLICE - side;" if DOUBLE else "workgroupBarrier();" %}

// A job is four channels of four queries, or from Q_JOBS on of four keys.
fn fetch_qk(job: u32, query0: u32, key0: u32, end: u32, head: u32, channel0: u32) -> array<Loaded, 4> {
    let channel = min(channel0 + job % (SLICE / 4u) * 4u, LAST_QUAD);
    if job < Q_JOBS {
        let first = query0 + job / (SLICE / 4u) * 4u;
        return array({% for i in range(4) %}load_q(min(first + {{ i }}u, p.queries - 1u), head, channel), {% endfor %});
    }
    let first = key0 + (job - Q_JOBS) / (SLICE / 4u) * 4u;
    return array({% for i in range(4) %}load_k(min(first + {{ i }}u, end - 1u), head, channel), {% endfor %});
}

fn stage_qk(job: u32, channel0: u32, loaded: array<Loaded, 4>) {
    let c = job % (SLICE / 4u) * 4u;
    var turned = transpose(mat4x4f({% for i in range(4) %}vec4f(loaded[{{ i }}]), {% endfor %}));
    if D % SLICE != 0u && channel0 + c >= D { turned = mat4x4f(); }
    if job < Q_JOBS {
{% for i in range(4) %}
        left[(side + c + {{ i }}u) * LEFT_PITCH + job / (SLICE / 4u)] = turned[{{ i }}];
{% endfor %}
    } else {
{% for i in range(4) %}
        right[(side + c + {{ i }}u) * RIGHT_PITCH + (job - Q_JOBS) / (SLICE / 4u)] = turned[{{ i }}];
{% endfor %}
    }
}

// A job is four channels of one value. Row n of a round's slice is the key whose P comes from the invocations with
// tx = n. Channels past D repeat the last ones, and their sums are dropped.
fn fetch_v(job: u32, key0: u32, end: u32, head: u32, round: u32) -> Loaded {
    let key = key0 + (round / 4u * TX + job / V_QUADS) * 4u + round % 4u;
    return load_v(min(key, end - 1u), head, min(job % V_QUADS * 4u, LAST_QUAD));
}

fn stage_v(job: u32, loaded: Loaded) { right[(side + job / V_QUADS) * RIGHT_PITCH + job % V_QUADS] = vec4f(loaded); }

{# Both kinds of job wait in the same registers. #}
{% macro each_job(kind) %}
  {% for n in range(-(-JOBS[kind] // THREADS)) %}
    {% set next = "next%d" % n if kind == "qk" else "next%d[%d]" % (n // 4, n % 4) %}
            {{ jobs.guard(n, JOBS[kind], THREADS) }}{ {{ caller(next, "t + %du" % (n * THREADS)) | trim }} }
  {% endfor %}
{% endmacro %}
{% macro fetch_next(kind, where) %}
  {% call(next, job) each_job(kind) %}{{ next }} = fetch_{{ kind }}({{ job }}, {{ where }});{% endcall %}
{% endmacro %}

{# sums{h}_{j} is a mat4x4f whose column e holds, for element e of this invocation's j-th quad, the four queries of half h. #}
{% macro multiply(sums, quads) %}
            for (var n = 0u; n < SLICE; n += {{ UNROLL }}u) {
  {% for u in range(UNROLL) %}
                {
                    let a0 = left[(side + n + {{ u }}u) * LEFT_PITCH + ty];
                    let a1 = left[(side + n + {{ u }}u) * LEFT_PITCH + TY + ty];
    {% for j in quads %}
                    let b{{ j }} = right[(side + n + {{ u }}u) * RIGHT_PITCH + {{ j }}u * TX + tx];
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
        left[(side + tx) * LEFT_PITCH + ty] = {{ name }}0;
        left[(side + tx) * LEFT_PITCH + TY + ty] = {{ name }}1;
        workgroupBarrier();
        {{ name }}0 = left[side * LEFT_PITCH + ty];
        {{ name }}1 = left[side * LEFT_PITCH + TY + ty];
        for (var n = 1u; n < TX; n++) {
            {{ name }}0 = {{ combine % (name ~ "0", "left[(side + n) * LEFT_PITCH + ty]") }};
            {{ name }}1 = {{ combine % (name ~ "1", "left[(side + n) * LEFT_PITCH + TY + ty]") }};
        }
        {{ DONE }}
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
{% if AHEAD %}
  {% for n in range(-(-JOBS.qk // THREADS)) %}
    var next{{ n }}: array<Loaded, 4>;
  {% endfor %}
{{ fetch_next("qk", "query0, start, end, head, 0u") }}
{% endif %}

    for (var key0 = start; key0 < end; key0 += KEYS) {
{% for h in range(2) %}
  {% for j in KEY_QUADS %}
        var s{{ h }}_{{ j }} = mat4x4f();
  {% endfor %}
{% endfor %}
        for (var channel0 = 0u; channel0 < D; channel0 += SLICE) {
{% if AHEAD %}
  {% call(next, job) each_job("qk") %}stage_qk({{ job }}, channel0, {{ next }});{% endcall %}
            workgroupBarrier();
            if channel0 + SLICE < D {
{{ fetch_next("qk", "query0, key0, end, head, channel0 + SLICE") }}
            } else {
{{ fetch_next("v", "key0, end, head, 0u") }}
            }
{% else %}
            for (var job = t; job < {{ JOBS.qk }}u; job += THREADS) {
                stage_qk(job, channel0, fetch_qk(job, query0, key0, end, head, channel0));
            }
            workgroupBarrier();
{% endif %}
{{ multiply("s", KEY_QUADS) }}
            {{ DONE }}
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
            left[(side + tx) * LEFT_PITCH + {{ h }}u * TY + ty] = weight{{ h }};
  {% for n in range(4 * KEY_QUADS | length - 1) %}
            s{{ h }}_{{ n // 4 }}[{{ n % 4 }}] = s{{ h }}_{{ (n + 1) // 4 }}[{{ (n + 1) % 4 }}];
  {% endfor %}
{% endfor %}
{% if AHEAD %}
  {% call(next, job) each_job("v") %}stage_v({{ job }}, {{ next }});{% endcall %}
            workgroupBarrier();
            if round + 1u < KEYS / TX {
{{ fetch_next("v", "key0, end, head, round + 1u") }}
            } else {
{{ fetch_next("qk", "query0, key0 + KEYS, end, head, 0u") }}
            }
{% else %}
            for (var job = t; job < {{ JOBS.v }}u; job += THREADS) { stage_v(job, fetch_v(job, key0, end, head, round)); }
            workgroupBarrier();
{% endif %}
{{ multiply("o", CHANNEL_QUADS) }}
            {{ DONE }}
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
