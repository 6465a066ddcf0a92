// Mamba-2's scan on the matrix units, a chunk of tokens at a time, with the state in registers.
//
// Contract  As scan.wgsl. For each chunk, with f = factors[t] and the halves of halves.wgsl:
//             y[t] = f.z * c[t] . state + sum_u weights[t, u] * x[u] * factors[u].x
//             state = f.w * state + sum_u b[u] * x[u] * factors[u].y
// Layout    x, y: views [sequences, tokens, heads * width]. b, c: from operand.wgsl. weights, factors: from
//           weights.wgsl. initial, last: [sequences, heads * width, states]; with `indices`, which is optional, a
//           sequence takes that row of `initial`.
// Tile      A workgroup keeps WIDTH channels of one head. A subgroup takes F tokens of y, and F states in each round of
//           CHUNK states, so no two need the same fragment of b, c or the weights: those come straight from storage.
//           All else passes through one small buffer in turn, so that several workgroups share a multiprocessor and
//           hide each other's barriers. Grid: (heads * ceil(width / WIDTH), sequences).
// Given     tile; STATES; WIDE_X and WIDE_STATE, if every row of those tensors starts and ends on a multiple of 4.
{% import "common/access.wgsl" as access with context %}
{% import "common/fragments.wgsl" as fragments with context %}
{% import "ssm/view.wgsl" as view %}
{% include "common/matrix.wgsl" %}
{% include "ssm/halves.wgsl" %}
{% set ROUNDS = range(tile.padded(STATES) // tile.chunk) %}
{% set DEPTHS, ACROSS = range(tile.chunk // matrix.k), range(tile.width // matrix.n) %}
{% set ITEMS = range(matrix.m * tile.width // (8 * matrix.lanes)) %}
const WIDTH = {{ tile.width }}u;

// Rows of halves hold the high ones and then the low ones. Pitches are odd where fragments are loaded, and 2 mod 4
// where they are stored.
const STATE_PITCH = CHUNK / 4u + 1u;  // [WIDTH, CHUNK states]
const ADDED_PITCH = CHUNK / 4u + 2u;
const X_PITCH = WIDTH / 4u + 1u;  // [CHUNK tokens, WIDTH]
const Y_PITCH = WIDTH / 4u + 2u;

struct Params {
    {{ view.fields("x") }} {{ view.fields("y") }}
    tokens: u32, chunks: u32, states: u32, heads: u32, width: u32, blocks: u32, groups: u32, group_heads: u32,
}
var<uniform> p: Params;
{{ access.input4("x", WIDE_X) }}
{% for name in ["b", "c", "weights"] %}
var<storage, {{ "read_write" if tile.early else "read" }}> {{ name }}: array<vec4u>;
{% endfor %}
var<storage, read> factors: array<vec4f>;
{{ access.input4("initial", WIDE_STATE) }}
{% if type.indices %}
var<storage, read> indices: array<u32>;
{% endif %}
{{ access.output4("last", WIDE_STATE) }}
{{ access.output4("y", WIDE_X) }}
var<workgroup> staged: array<vec4u, max(WIDTH * ADDED_PITCH, CHUNK * Y_PITCH)>;
var<workgroup> fading: array<f32, CHUNK>;  // factors[t].z
var<workgroup> tops: array<vec4f, SUBGROUPS>;  // of both scaled x and of the state

// The token whose x an item holds. Eight neighbouring items land in different banks.
fn token_of(item: u32) -> u32 {
    let n = item / (WIDTH / 8u);
    return n / 8u * 8u + n % 2u * 4u + n % 8u / 2u;
}

{# The body for each vector of the invocation's state: its name, and its channel and first state. An item is eight
   states; lanes with `flip` hold its vectors backwards, which keeps eight neighbours in different banks. #}
{% macro each_state() %}
  {% for r in ROUNDS %}{% for n in ITEMS %}{% for v in range(2) %}
    {
        let channel = left + (t + {{ n }}u * THREADS) / (CHUNK / 8u);
        let state = {{ r }}u * CHUNK + t % (CHUNK / 8u) * 8u + 4u * ({{ v }}u ^ flip);
        if channel < p.width && state < p.states { {{ caller("h%d_%d_%d" % (r, n, v)) | trim }} }
    }
  {% endfor %}{% endfor %}{% endfor %}
{% endmacro %}
{% macro fetch_x(chunk) %}
  {% for n in ITEMS %}
        {
            let token = {{ chunk }} * CHUNK + token_of(t + {{ n }}u * THREADS);
            let start = {{ view.row("x", "sequence", "min(token, p.tokens - 1u)") }} + head * p.width;
    {% for v in range(2) %}
            if own_x + {{ 4 * v }}u < p.width { x{{ n }}_{{ v }} = x4(start + own_x + {{ 4 * v }}u, p.width - own_x - {{ 4 * v }}u); }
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
            let cut = halve(x{{ n }}_0 * factor, x{{ n }}_1 * factor);
            let at = token_of(t + {{ n }}u * THREADS) * X_PITCH + t % (WIDTH / 8u);
            staged[at] = cut.high;
            staged[at + WIDTH / 8u] = cut.low;
        }
  {% endfor %}
        workgroupBarrier();
{% endmacro %}
{# Declares NAME_high and NAME_low. #}
{% macro stored(name, kind, source, at) %}
  {% for half, offset in [("high", 0), ("low", 32)] %}
        let {{ name }}_{{ half }} = subgroupMatrixLoad<{{ kind }}>(&{{ source }}, {{ at }} + {{ offset }}u, 2u);
  {% endfor %}
{% endmacro %}
{% macro from_staged(name, kind, at, pitch) %}
        let {{ name }}_high = subgroupMatrixLoad<{{ kind }}>(&staged, {{ at }}, {{ pitch }});
        let {{ name }}_low = subgroupMatrixLoad<{{ kind }}>(&staged, {{ at }} + {{ pitch }} / 2u, {{ pitch }});
{% endmacro %}
{% macro multiply(sum, left, right) %}
  {% for one, other in [("low", "high"), ("high", "low"), ("high", "high")] %}
        {{ sum }} = subgroupMatrixMultiplyAccumulate({{ left }}_{{ one }}, {{ right }}_{{ other }}, {{ sum }});
  {% endfor %}
{% endmacro %}
{# The body for each of the invocation's vectors of a sum [CHUNK, WIDTH], with `token`, `column` and `value`. #}
{% macro each_of_y(sums) %}
  {% for j in ACROSS %}
        subgroupMatrixStore<row_major>(&staged, own * Y_PITCH + {{ j }}u * F / 4u, {{ sums }}{{ j }}, Y_PITCH);
  {% endfor %}
        workgroupBarrier();
  {% for n in range(2 * ITEMS | length) %}
        {
            let token = (t + {{ n }}u * THREADS) / (WIDTH / 4u);
            let column = left + t % (WIDTH / 4u) * 4u;
            let value = bitcast<vec4f>(staged[token * Y_PITCH + t % (WIDTH / 4u)]);
            {{ caller(n) | trim }}
        }
  {% endfor %}
        workgroupBarrier();
{% endmacro %}

{{ fragments.entry() }} {
    let t = subgroup * LANES + lane;
    let head = group.x / p.blocks;
    let left = group.x % p.blocks * WIDTH;
    let sequence = group.y;
    let first_chunk = (sequence * p.heads + head) * p.chunks;
    let first_matrix = (sequence * p.groups + head / p.group_heads) * p.chunks;
    let own = subgroup * F;
    let own_x = left + t % (WIDTH / 8u) * 8u;
    let flip = t / 4u % 2u;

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
            {{ h }} = initial4((source + channel) * p.states + state, p.states - state);
{% endcall %}
    {
{{ fetch_x("0u") }}
{{ share_tops() }}
    }

    for (var chunk = 0u; chunk < p.chunks; chunk++) {
        let operand = (first_matrix + chunk) * OPERAND;
        var tallest = tops[0];
        for (var n = 1u; n < SUBGROUPS; n++) { tallest = max(tallest, tops[n]); }
        let units = vec3f(unit_of(tallest.x), unit_of(tallest.y), unit_of(tallest.z));

        // What the state gives to y.
{% for j in ACROSS %}
        var carried{{ j }} = Sum();
{% endfor %}
{% for r in ROUNDS %}
  {% for k in DEPTHS %}
{{ stored("c%d_%d" % (r, k), "Left, row_major", "c", "operand + in_matrix(own, %du * CHUNK + %du * F, STATES)" % (r, k)) }}
  {% endfor %}
  {% for n in ITEMS %}
        {
            let cut = halve(h{{ r }}_{{ n }}_0 * inverse_of(units.z), h{{ r }}_{{ n }}_1 * inverse_of(units.z));
            let at = (t + {{ n }}u * THREADS) / (CHUNK / 8u) * STATE_PITCH + t % (CHUNK / 8u);
            staged[at] = select(cut.high, cut.high.zwxy, flip == 1u);
            staged[at + CHUNK / 8u] = select(cut.low, cut.low.zwxy, flip == 1u);
        }
  {% endfor %}
        workgroupBarrier();
  {% for k in DEPTHS %}{% for j in ACROSS %}
{{ from_staged("s%d_%d_%d" % (r, k, j), "Right, col_major", "%du * F * STATE_PITCH + %du * F / 8u" % (j, k), "STATE_PITCH") }}
{{ multiply("carried%d" % j, "c%d_%d" % (r, k), "s%d_%d_%d" % (r, k, j)) }}
  {% endfor %}{% endfor %}
        workgroupBarrier();
{% endfor %}

        // What the chunk's own tokens give to y.
{% for k in DEPTHS %}
{{ stored("w%d" % k, "Left, row_major", "weights", "(first_chunk + chunk) * TRIANGLE * 64u + in_triangle(own, min(%du * F, own))" % k) }}
{% endfor %}
{% for n in ITEMS %}
        if own_x == left { fading[token_of(t + {{ n }}u * THREADS)] = f{{ n }}.z * units.z; }
{% endfor %}
{{ stage_x("x") }}
{% for j in ACROSS %}
        var within{{ j }} = Sum();
{% endfor %}
{% for k in DEPTHS %}
        if {{ k }}u <= subgroup {
  {% for j in ACROSS %}
{{ from_staged("u%d" % j, "Right, row_major", "%du * F * X_PITCH + %du * F / 8u" % (k, j), "X_PITCH") }}
{{ multiply("within%d" % j, "w%d" % k, "u%d" % j) }}
  {% endfor %}
        }
{% endfor %}
        workgroupBarrier();

        var partial: array<vec4f, {{ 2 * ITEMS | length }}>;
{% call(n) each_of_y("carried") %}
            partial[{{ n }}] = fading[token] * value;
{% endcall %}
{% for r in ROUNDS %}{% for k in DEPTHS %}
{{ stored("b%d_%d" % (r, k), "Right, col_major", "b", "operand + in_matrix(%du * CHUNK + own, %du * F, CHUNK)" % (r, k)) }}
{% endfor %}{% endfor %}
{% call(n) each_of_y("within") %}
            let at = chunk * CHUNK + token;
            if at < p.tokens && column < p.width {
                put_y4({{ view.row("y", "sequence", "at") }} + head * p.width + column, p.width - column, partial[{{ n }}] + units.x * value);
            }
{% endcall %}

        // What they add to the state.
{{ stage_x("y") }}
        let decay = f0.w;
        if chunk + 1u < p.chunks {
{{ fetch_x("(chunk + 1u)") }}
        }
{% for r in ROUNDS %}{% for j in ACROSS %}
        var added{{ r }}_{{ j }} = Sum();
{% endfor %}{% endfor %}
{% for k in DEPTHS %}{% for j in ACROSS %}
{{ from_staged("v%d_%d" % (k, j), "Left, col_major", "%du * F * X_PITCH + %du * F / 8u" % (k, j), "X_PITCH") }}
  {% for r in ROUNDS %}
{{ multiply("added%d_%d" % (r, j), "v%d_%d" % (k, j), "b%d_%d" % (r, k)) }}
  {% endfor %}
{% endfor %}{% endfor %}
{% for r in ROUNDS %}
        workgroupBarrier();
  {% for j in ACROSS %}
        subgroupMatrixStore<row_major>(&staged, {{ j }}u * F * ADDED_PITCH + own / 4u, added{{ r }}_{{ j }}, ADDED_PITCH);
  {% endfor %}
        workgroupBarrier();
  {% for n in ITEMS %}{% for v in range(2) %}
        {
            let at = (t + {{ n }}u * THREADS) / (CHUNK / 8u) * ADDED_PITCH + t % (CHUNK / 8u) * 2u + ({{ v }}u ^ flip);
            h{{ r }}_{{ n }}_{{ v }} = decay * h{{ r }}_{{ n }}_{{ v }} + units.y * bitcast<vec4f>(staged[at]);
        }
  {% endfor %}{% endfor %}
{% endfor %}
{{ share_tops() }}
    }

    let kept = (sequence * p.heads + head) * p.width;
{% call(h) each_state() %}
            put_last4((kept + channel) * p.states + state, p.states - state, {{ h }});
{% endcall %}
}
