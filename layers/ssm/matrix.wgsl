// Mamba-2's scan on the matrix units, a chunk of tokens at a time, with the state in registers.
//
// Contract  As scan.wgsl. For each chunk, with f = factors[t] and the halves of halves.wgsl:
//             y[t] = f.z * c[t] . state + sum_u weights[t, u] * x[u] * factors[u].x
//             state = f.w * state + sum_u b[u] * x[u] * factors[u].y
// Layout    x, y: views [sequences, tokens, heads * width]. b, c: from operands.wgsl. weights, factors: from
//           weights.wgsl. initial, last: [sequences, heads * width, states]; with `indices`, which is optional, a
//           sequence takes that row of `initial`.
// Tile      A workgroup keeps WIDTH channels of one head. A subgroup takes F tokens of y, and F states in each round of
//           CHUNK states, so no two need the same fragment of b, c or the weights: those come straight from storage.
//           All else passes through one small buffer in turn, so that several workgroups share a multiprocessor and
//           hide each other's barriers. Grid: (heads * ceil(width / WIDTH), sequences).
// Defines   tile; STATES; the ranges that are unrolled, from `MatrixScanTile.unrolled`; WIDE, if every head of x
//           starts and ends on a multiple of 4; WHOLE, if tokens, states and width are whole tiles.
{% import "common/access.wgsl" as access with context %}
{% import "common/fragments.wgsl" as fragments with context %}
{% import "ssm/view.wgsl" as view %}
{% include "common/matrix.wgsl" %}
{% include "ssm/halves.wgsl" %}
const WIDTH = {{ tile.width }}u;

// `staged` holds a matrix [CHUNK tokens or states, WIDTH]. A row of halves has the high ones and then the low ones.
// Pitches are odd where fragments are loaded, and 2 mod 4 where they are stored.
const EIGHTS = WIDTH / 8u;
const HALVES_PITCH = 2u * EIGHTS + 1u;
const SUMS_PITCH = 2u * EIGHTS + 2u;

struct Params {
    {{ view.fields("x") }} {{ view.fields("y") }}
    tokens: u32, chunks: u32, states: u32, heads: u32, width: u32, blocks: u32, groups: u32, group_heads: u32,
}
var<uniform> p: Params;
{{ access.input4("x", WIDE) }}
{% for name in ["b", "c", "weights"] %}
var<storage, read> {{ name }}: array<vec4u>;
{% endfor %}
var<storage, read> factors: array<vec4f>;
var<storage, read> initial: array<f32>;
{% if type.indices %}
var<storage, read> indices: array<u32>;
{% endif %}
var<storage, read_write> last: array<f32>;
{{ access.output4("y", WIDE) }}
var<workgroup> staged: array<vec4u, CHUNK * SUMS_PITCH>;
var<workgroup> fading: array<f32, CHUNK>;  // factors[t].z
var<workgroup> tops: array<vec4f, SUBGROUPS>;  // of both scaled x and of the state

// An item is eight channels of a row, two vectors. Eight neighbouring items land in different banks of a matrix of
// halves; in one of sums too, because lanes with `flip` hold their vectors of the state backwards.
fn row_of(item: u32) -> u32 {
    let n = item / EIGHTS;
    return n / 8u * 8u + n % 2u * 4u + n % 8u / 2u;
}

fn stage(item: u32, first: vec4f, second: vec4f, backwards: bool) {
    let cut = halve(first, second, false);
    let at = row_of(item) * HALVES_PITCH + item % EIGHTS;
    staged[at] = select(cut.high, cut.high.zwxy, backwards);
    staged[at + EIGHTS] = select(cut.low, cut.low.zwxy, backwards);
}

{# The body for each of the invocation's states: its name, and its `channel` and `state`. #}
{% macro each_state() %}
  {% for r in ROUNDS %}{% for n in ITEMS %}{% for v in range(2) %}
    for (var e = 0u; e < 4u; e++) {
        let channel = own_channel + 4u * ({{ v }}u ^ flip) + e;
        let state = {{ r }}u * CHUNK + row_of(t + {{ n }}u * THREADS);
        if channel < p.width && state < p.states { {{ caller("h%d_%d_%d[e]" % (r, n, v)) | trim }} }
    }
  {% endfor %}{% endfor %}{% endfor %}
{% endmacro %}
{% macro fetch_x(chunk) %}
  {% for n in ITEMS %}
        {
            let token = {{ chunk }} * CHUNK + row_of(t + {{ n }}u * THREADS);
            let start = {{ view.row("x", "sequence", "token" if WHOLE else "min(token, p.tokens - 1u)") }} + head * p.width;
    {% for channel in ["own_channel", "(own_channel + 4u)"] %}
            {{ "if %s < p.width " % channel if not WHOLE }}{ x{{ n }}_{{ loop.index0 }} = x4(start + {{ channel }}, p.width - {{ channel }}); }
    {% endfor %}
            f{{ n }} = factors[first_chunk * CHUNK + token];
        }
  {% endfor %}
{% endmacro %}
{% macro share_tops() %}
        var top = vec3f();
  {% for n in ITEMS %}
        top = max(top, vec3f(top_of(x{{ n }}_0, x{{ n }}_1) * f{{ n }}.xy, 0.0));
    {% for r in ROUNDS %}
        top.z = max(top.z, top_of(h{{ r }}_{{ n }}_0, h{{ r }}_{{ n }}_1));
    {% endfor %}
  {% endfor %}
        tops[subgroup] = vec4f(subgroup_top(top.x), subgroup_top(top.y), subgroup_top(top.z), 0.0);
        workgroupBarrier();
{% endmacro %}
{% macro stage_x(which) %}
  {% for n in ITEMS %}
        {
            let factor = f{{ n }}.{{ which }} * inverse_of(units.{{ which }});
            stage(t + {{ n }}u * THREADS, x{{ n }}_0 * factor, x{{ n }}_1 * factor, false);
        }
  {% endfor %}
        workgroupBarrier();
{% endmacro %}
{# Loads the subgroup's rows of one left operand: a round of c or b, or the weights. The driver reads a right operand
   from storage two bytes at a time, so none is. #}
{% macro fetch(name, r=0) %}
  {% for k in DEPTHS %}
        {
    {% if name == "weights" %}
            let at = (first_chunk + chunk) * TRIANGLE * 64u + in_triangle(own, min({{ k }}u * F, own));
    {% elif name == "c" %}
            let at = (first_matrix + chunk) * OPERAND + in_matrix(own, {{ r }}u * CHUNK + {{ k }}u * F, STATES);
    {% else %}
            let at = (first_matrix + chunk) * OPERAND + in_matrix({{ r }}u * CHUNK + own, {{ k }}u * F, CHUNK);
    {% endif %}
            left_high{{ k }} = subgroupMatrixLoad<Left, row_major>(&{{ name }}, at, 2u);
            left_low{{ k }} = subgroupMatrixLoad<Left, row_major>(&{{ name }}, at + 32u, 2u);
        }
  {% endfor %}
{% endmacro %}
{# SUMS += left * staged #}
{% macro multiply(sums, triangular=false) %}
  {% for k in DEPTHS %}
        {{ "if %du <= subgroup " % k if triangular }}{
    {% for j in ACROSS %}
            let high{{ j }} = subgroupMatrixLoad<Right, row_major>(&staged, {{ k }}u * F * HALVES_PITCH + {{ j }}u * F / 8u, HALVES_PITCH);
            let low{{ j }} = subgroupMatrixLoad<Right, row_major>(&staged, {{ k }}u * F * HALVES_PITCH + {{ j }}u * F / 8u + EIGHTS, HALVES_PITCH);
    {% endfor %}
    {% for one, other in [("low", "high"), ("high", "low"), ("high", "high")] %}{% for j in ACROSS %}
            {{ sums }}{{ j }} = subgroupMatrixMultiplyAccumulate(left_{{ one }}{{ k }}, {{ other }}{{ j }}, {{ sums }}{{ j }});
    {% endfor %}{% endfor %}
        }
  {% endfor %}
{% endmacro %}
{% macro put(sums) %}
        workgroupBarrier();
  {% for j in ACROSS %}
        subgroupMatrixStore<row_major>(&staged, own * SUMS_PITCH + {{ j }}u * F / 4u, {{ sums }}{{ j }}, SUMS_PITCH);
  {% endfor %}
        workgroupBarrier();
{% endmacro %}
{# The body for each of the invocation's vectors of y, with its `token` and the `sum` that is staged for it. #}
{% macro each_of_y() %}
  {% for n in Y_ITEMS %}
        {
            let token = (t + {{ n }}u * THREADS) / (WIDTH / 4u);
            let sum = bitcast<vec4f>(staged[token * SUMS_PITCH + t % (WIDTH / 4u)]);
            {{ caller(n) | trim }}
        }
  {% endfor %}
{% endmacro %}

{{ fragments.entry() }} {
    let t = subgroup * LANES + lane;
    let head = group.x / p.blocks;
    let left = group.x % p.blocks * WIDTH;
    let sequence = group.y;
    let first_chunk = (sequence * p.heads + head) * p.chunks;
    let first_matrix = (sequence * p.groups + head / p.group_heads) * p.chunks;
    let own = subgroup * F;
    let own_channel = left + t % EIGHTS * 8u;
    let flip = t / 4u % 2u;

{% for k in DEPTHS %}
    var left_high{{ k }}: Left;
    var left_low{{ k }}: Left;
{% endfor %}
{% for n in ITEMS %}
    var f{{ n }}: vec4f;
  {% for v in range(2) %}
    var x{{ n }}_{{ v }}: vec4f;
    {% for r in ROUNDS %}
    var h{{ r }}_{{ n }}_{{ v }}: vec4f;
    {% endfor %}
  {% endfor %}
{% endfor %}
    let source = ({{ "indices[sequence]" if type.indices else "sequence" }} * p.heads + head) * p.width;
{% call(h) each_state() %}
            {{ h }} = initial[(source + channel) * p.states + state];
{% endcall %}
    {
{{ fetch_x("0u") }}
{{ share_tops() }}
    }

    for (var chunk = 0u; chunk < p.chunks; chunk++) {
{{ fetch("c", 0) }}
        var tallest = tops[0];
        for (var n = 1u; n < SUBGROUPS; n++) { tallest = max(tallest, tops[n]); }
        let units = vec3f(unit_of(tallest.x), unit_of(tallest.y), unit_of(tallest.z));
{% for j in ACROSS %}
        var carried{{ j }} = Sum();
        var within{{ j }} = Sum();
  {% for r in ROUNDS %}
        var added{{ r }}_{{ j }} = Sum();
  {% endfor %}
{% endfor %}

        // What the state gives to y.
{% for r in ROUNDS %}
  {% for n in ITEMS %}
        stage(t + {{ n }}u * THREADS, h{{ r }}_{{ n }}_0 * inverse_of(units.z), h{{ r }}_{{ n }}_1 * inverse_of(units.z), flip == 1u);
  {% endfor %}
        workgroupBarrier();
{{ multiply("carried") }}
{{ fetch("weights") if loop.last else fetch("c", r + 1) }}
        workgroupBarrier();
{% endfor %}

        // What the chunk's own tokens give to y.
{% for n in ITEMS %}
        if own_channel == left { fading[row_of(t + {{ n }}u * THREADS)] = f{{ n }}.z * units.z; }
{% endfor %}
{{ stage_x("x") }}
{{ multiply("within", triangular=true) }}
{{ fetch("b", 0) }}

        var partial: array<vec4f, {{ Y_ITEMS | length }}>;
{{ put("carried") }}
{% call(n) each_of_y() %}
            partial[{{ n }}] = fading[token] * sum;
{% endcall %}
{{ put("within") }}
{% call(n) each_of_y() %}
            partial[{{ n }}] += units.x * sum;
{% endcall %}
        workgroupBarrier();
        let channel = left + t % (WIDTH / 4u) * 4u;
{% for n in Y_ITEMS %}
        {
            let at = chunk * CHUNK + (t + {{ n }}u * THREADS) / (WIDTH / 4u);
            {{ "if at < p.tokens && channel < p.width " if not WHOLE }}{ put_y4({{ view.row("y", "sequence", "at") }} + head * p.width + channel, p.width - channel, partial[{{ n }}]); }
        }
{% endfor %}

        // What they add to the state.
{{ stage_x("y") }}
        let decay = f0.w;
{% for r in ROUNDS %}
  {% if loop.last %}
        // No earlier: three workgroups fit a multiprocessor of NVIDIA's only while this needs under 168 registers.
        if chunk + 1u < p.chunks {
{{ fetch_x("(chunk + 1u)") }}
        }
  {% endif %}
{{ multiply("added%d_" % r) }}
{{ fetch("b", r + 1) if not loop.last }}
{% endfor %}
{% for r in ROUNDS %}
{{ put("added%d_" % r) }}
  {% for n in ITEMS %}{% for v in range(2) %}
        {
            let at = row_of(t + {{ n }}u * THREADS) * SUMS_PITCH + t % EIGHTS * 2u + ({{ v }}u ^ flip);
            h{{ r }}_{{ n }}_{{ v }} = decay * h{{ r }}_{{ n }}_{{ v }} + units.y * bitcast<vec4f>(staged[at]);
        }
  {% endfor %}{% endfor %}
{% endfor %}
{{ share_tops() }}
    }

    let kept = (sequence * p.heads + head) * p.width;
{% call(h) each_state() %}
            last[(kept + channel) * p.states + state] = {{ h }};
{% endcall %}
}
