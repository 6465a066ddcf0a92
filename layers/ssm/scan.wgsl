// The selective scan of each chunk of each sequence, with the state in registers.
//
// Contract  At each token, state[i, n] = state[i, n] * exp(delta * a) + b[n] * x[i] * delta and y[i] = sum_n
//           state[i, n] * c[n]. The state starts as `initial`, or zero, and ends in `last`. All are f32.
// Layout    x, y: views [sequences, tokens, parts * width]. b, c: views [sequences, tokens, groups, states].
//           initial, last: [sequences, chunks, parts * width, states]; with `indices`, a sequence takes that row of
//           `initial`. c and y (together), initial, indices and last are optional.
//           With one decay a head, a part is a head and `factors` comes from steps.wgsl. With one a state, a part is
//           a group, and a: [heads, states] and delta: [sequences, tokens, heads] are given instead.
// Tile      An invocation keeps QUADS * 4 channels by VECTORS * 4 states. A workgroup is LANES of them across the
//           channels by SLICES across the states. It stages RUN tokens in workgroup memory while it fetches the next
//           RUN, and sums y over the slices once a run. A rescaled run keeps state / D in the registers, which
//           spares the multiplication by the decay. Grid: (parts * blocks, chunks, sequences).
// Requires  p.chunk is a multiple of RUN, or covers all tokens. SLICES * VECTORS * 4 >= states.
// Defines   QUADS, VECTORS, LANES, SLICES, RUN and the constants below, from `ScanTile.constants`; RESCALE; PER_STATE, if
//           each state has a decay; SHARED, which of b and c are given; WIDE_X, WIDE_BC and WIDE_STATE, if every row of
//           those tensors starts and ends on a multiple of 4.
{% import "common/access.wgsl" as access with context %}
{% import "ssm/view.wgsl" as view %}
{% include "ssm/decay.wgsl" %}
const LANES = {{ LANES }}u;
const SLICES = {{ SLICES }}u;
const THREADS = {{ THREADS }}u;
const RUN = {{ RUN }}u;
const ROW = {{ ROW }}u;  // vectors of one token's b or c
const SPAN = {{ SPAN }}u;  // vectors of one token's x or y
const ROW_ITEMS = {{ ROW_ITEMS }}u;  // an invocation's share of the RUN * ROW vectors of a run
const SPAN_ITEMS = {{ SPAN_ITEMS }}u;  // and of the RUN * SPAN

struct Params {
    {{ view.fields("x") }} {{ view.fields("y") if type.y }}
{% for name in SHARED %}
    {{ view.fields(name) }} {{ name }}_group: u32,
{% endfor %}
    tokens: u32, chunk: u32, chunks: u32, states: u32, heads: u32, head_width: u32,
    parts: u32, width: u32, blocks: u32, group_parts: u32,
}
var<uniform> p: Params;
{{ access.input4("x", WIDE_X) }}
{% for name in SHARED %}
{{ access.input4(name, WIDE_BC) }}
var<workgroup> run_{{ name }}: array<vec4f, RUN * ROW>;
{% endfor %}
var<workgroup> run_x: array<vec4f, RUN * SPAN>;
{% if PER_STATE %}
{{ access.input4("a", WIDE_STATE) }}
var<storage, read> delta: array<f32>;
var<workgroup> run_delta: array<vec4f, RUN * SPAN>;
{% else %}
var<storage, read> factors: array<vec4f>;
var<workgroup> run_decay: array<vec2f, RUN>;  // the decay, and whether the run is rescaled
{% endif %}
{% if type.initial %}
{{ access.input4("initial", WIDE_STATE) }}
{% endif %}
{% if type.indices %}
var<storage, read> indices: array<u32>;
{% endif %}
{% if type.last %}
{{ access.output4("last", WIDE_STATE) }}
{% endif %}
{% if type.y %}
{{ access.output4("y", WIDE_X) }}
var<workgroup> partial: array<vec4f, RUN * SLICES * SPAN>;
{% endif %}

{# The body once for each vector of the register tile: its name, its channel within the part and its first state. #}
{% macro each_register() %}
{% for q in range(QUADS) %}{% for i in range(4) %}{% for v in range(VECTORS) %}
{{ caller("%d_%d_%d" % (q, i, v), "(left + 4u * lane + %du)" % (4 * q * LANES + i), "(4u * slice + %du)" % (4 * v * SLICES)) -}}
{% endfor %}{% endfor %}{% endfor %}
{% endmacro %}

{# The body once for each of this invocation's items among RUN * `row`, with `token` and `column` in scope. #}
{% macro each_item(row, items, me="t") %}
{% for n in range(items) %}
    if {{ n + 1 }}u * THREADS <= RUN * {{ row }} || {{ me }} + {{ n }}u * THREADS < RUN * {{ row }} {  // the first test is constant
        let item = {{ me }} + {{ n }}u * THREADS;
        let token = item / {{ row }};
        let column = 4u * (item % {{ row }});
{{ caller(n) }}
    }
{% endfor %}
{% endmacro %}

{# Loads the run that begins at `start` into registers. Past the end it repeats the last token, which goes unused. #}
{% macro fetch(start) %}
{% call(n) each_item("ROW", ROW_ITEMS) %}
        let at = min({{ start }} + token, end - 1u);
        if column < p.states {
{% for name in SHARED %}
            next_{{ name }}[{{ n }}] = {{ name }}4({{ view.row(name, "sequence", "at") }} + group * p.{{ name }}_group + column, p.states - column);
{% endfor %}
        }
{% endcall %}
{% call(n) each_item("SPAN", SPAN_ITEMS, "mirrored") %}
        let at = min({{ start }} + token, end - 1u);
        let channel = part * p.width + left + column;
        if left + column < p.width {
            next_x[{{ n }}] = x4({{ view.row("x", "sequence", "at") }} + channel, p.width - left - column);
{% if PER_STATE %}
            let heads = min((channel + vec4u(0u, 1u, 2u, 3u)) / p.head_width, vec4u(p.heads - 1u));
            let places = (sequence * p.tokens + at) * p.heads + heads;
            next_step[{{ n }}] = vec4f(delta[places.x], delta[places.y], delta[places.z], delta[places.w]);
{% else %}
            next_step[{{ n }}] = factors[first_factor + at];
{% endif %}
        }
{% endcall %}
{% endmacro %}

{% macro stage() %}
{% call(n) each_item("ROW", ROW_ITEMS) %}
{% for name in SHARED %}
        run_{{ name }}[item] = next_{{ name }}[{{ n }}];
{% endfor %}
{% endcall %}
{% call(n) each_item("SPAN", SPAN_ITEMS, "mirrored") %}
{% if PER_STATE %}
        run_x[item] = next_x[{{ n }}] * next_step[{{ n }}];
        run_delta[item] = next_step[{{ n }}];
{% else %}
        run_x[item] = next_x[{{ n }}] * next_step[{{ n }}].x;
        if column == 0u { run_decay[token] = next_step[{{ n }}].zw; }
{% endif %}
{% endcall %}
{% endmacro %}

{# One staged token, `token`, through the register tile. #}
{% macro advance(decays) %}
{% for name in SHARED %}{% for v in range(VECTORS) %}
            let {{ name }}_{{ v }} = run_{{ name }}[token * ROW + {{ v }}u * SLICES + slice];
{% endfor %}{% endfor %}
{% for q in range(QUADS) %}
            let x_{{ q }} = run_x[token * SPAN + {{ q }}u * LANES + lane];
{% if PER_STATE %}
            let delta_{{ q }} = run_delta[token * SPAN + {{ q }}u * LANES + lane];
{% endif %}
            var y_{{ q }} = vec4f();
{% for v in range(VECTORS) %}{% for i in range(4) %}
{% set r = "%d_%d_%d" % (q, i, v) %}
{% if decays %}
            h{{ r }} *= {{ "decay_of(delta_%d[%d] * a%s)" % (q, i, r) if PER_STATE else "decay" }};
{% endif %}
            h{{ r }} = fma(b_{{ v }}, vec4f(x_{{ q }}[{{ i }}]), h{{ r }});
{% if type.y %}
            y_{{ q }}[{{ i }}] = add_dot(y_{{ q }}[{{ i }}], h{{ r }}, c_{{ v }});
{% endif %}
{% endfor %}{% endfor %}
{% if type.y %}
            partial[(token * SLICES + slice) * SPAN + {{ q }}u * LANES + lane] = y_{{ q }};
{% endif %}
{% endfor %}
{% endmacro %}

fn add_dot(sum: f32, u: vec4f, v: vec4f) -> f32 { return fma(u.w, v.w, fma(u.z, v.z, fma(u.y, v.y, fma(u.x, v.x, sum)))); }

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) t: u32) {
    let part = id.x / p.blocks;
    let left = id.x % p.blocks * SPAN * 4u;
    let group = part / p.group_parts;
    let sequence = id.z;
    let begin = id.y * p.chunk;
    let end = min(begin + p.chunk, p.tokens);
    let first_factor = (sequence * p.heads + part) * p.tokens;
    let lane = t % LANES;
    let slice = t / LANES;
    let mirrored = THREADS - 1u - t;  // the last invocations stage x while the first sum y

    let source = (({{ "indices[sequence]" if type.indices else "sequence" }} * p.chunks + id.y) * p.parts + part) * p.width;
{% call(r, channel, state) each_register() %}
    var h{{ r }} = vec4f();
{% if PER_STATE %}
    var a{{ r }} = vec4f();
{% endif %}
    if {{ channel }} < p.width && {{ state }} < p.states {
{% if type.initial %}
        h{{ r }} = initial4((source + {{ channel }}) * p.states + {{ state }}, p.states - {{ state }});
{% endif %}
{% if PER_STATE %}
        a{{ r }} = a4((part * p.width + {{ channel }}) / p.head_width * p.states + {{ state }}, p.states - {{ state }});
{% endif %}
    }
{% endcall %}

{% for name in SHARED %}
    var next_{{ name }} = array<vec4f, ROW_ITEMS>();
{% endfor %}
    var next_x = array<vec4f, SPAN_ITEMS>();
    var next_step = array<vec4f, SPAN_ITEMS>();
{{ fetch("begin") }}
    for (var start = begin; start < end; start += RUN) {
{{ stage() }}
        workgroupBarrier();
{{ fetch("start + RUN") }}
{% if type.y and not PER_STATE %}
        var scale: array<f32, SPAN_ITEMS>;
{% call(n) each_item("SPAN", SPAN_ITEMS) %}
        scale[{{ n }}] = factors[first_factor + min(start + token, end - 1u)].y;
{% endcall %}
{% endif %}

        var plain = min(RUN, end - start);
{% if RESCALE %}
        let whole = run_decay[0];
        if whole.y != 0.0 {
            plain = 0u;
{% for token in (["0u; token < RUN; token++"] if cpu else range(RUN)) %}
          {{ "for (var token = %s) {" % token if cpu else "{ const token = %du;" % token }}
{{ advance(false) }}
          }
{% endfor %}
{% call(r, channel, state) each_register() %}
            h{{ r }} *= whole.x;
{% endcall %}
        }
{% endif %}
        for (var token = 0u; token < plain; token++) {
{% if not PER_STATE %}
            let decay = run_decay[token].x;
{% endif %}
{{ advance(true) }}
        }
        workgroupBarrier();

{% if type.y %}
{% call(n) each_item("SPAN", SPAN_ITEMS) %}
        let at = start + token;
        if at < end && left + column < p.width {
            let first = token * SLICES * SPAN + column / 4u;
            var sum = partial[first];
{% for other in range(1, SLICES) %}
            sum += partial[first + {{ other }}u * SPAN];
{% endfor %}
            let place = {{ view.row("y", "sequence", "at") }} + part * p.width + left + column;
            put_y4(place, p.width - left - column, sum{{ " * scale[%d]" % n if not PER_STATE }});
        }
{% endcall %}
{% endif %}
    }

{% if type.last %}
    let kept = ((sequence * p.chunks + id.y) * p.parts + part) * p.width;
{% call(r, channel, state) each_register() %}
    if {{ channel }} < p.width && {{ state }} < p.states {
        put_last4((kept + {{ channel }}) * p.states + {{ state }}, p.states - {{ state }}, h{{ r }});
    }
{% endcall %}
{% endif %}
}
