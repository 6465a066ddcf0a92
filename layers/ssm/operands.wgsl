// Cuts each chunk of b and c into halves, for the scan on the matrix units.
//
// Contract  unit * (high + low) = source, and zero past its last token and state.
// Layout    b_source, c_source: views [sequences, tokens, groups, states]. For each of [sequences, groups, chunks], b has a
//           matrix [STATES, CHUNK], c one [CHUNK, STATES], and units has b's and then c's. See halves.wgsl.
// Tile      A workgroup takes one matrix. Grid: (chunks, 2 * groups, sequences).
// Defines   tile; STATES; WIDE, if every row of c starts and ends on a multiple of 4; WHOLE, if tokens and states are whole
//           tiles.
{% import "common/access.wgsl" as access with context %}
{% import "common/fragments.wgsl" as fragments with context %}
{% import "ssm/view.wgsl" as view %}
{% include "common/matrix.wgsl" %}
{% include "ssm/halves.wgsl" %}
const EACH = OPERAND / 2u / THREADS;

struct Params {
    {{ view.fields("b") }} b_group: u32, {{ view.fields("c") }} c_group: u32,
    tokens: u32, states: u32, chunks: u32, groups: u32,
}
var<uniform> p: Params;
var<storage, read> b_source: array<f32>;
{{ access.input4("c_source", WIDE) }}
var<storage, read_write> b: array<vec4u>;
var<storage, read_write> c: array<vec4u>;
var<storage, read_write> units: array<f32>;
var<workgroup> tops: array<f32, SUBGROUPS>;

// Four elements along a row of each matrix. `id` is the chunk, group and sequence.
fn b4(id: vec3u, state: u32, column: u32) -> vec4f {
    let tokens = id.x * CHUNK + column + vec4u(0u, 1u, 2u, 3u);
    let at = {{ view.row("b", "id.z", "tokens" if WHOLE else "min(tokens, vec4u(p.tokens - 1u))") }} + id.y * p.b_group + min(state, p.states - 1u);
    let values = vec4f(b_source[at.x], b_source[at.y], b_source[at.z], b_source[at.w]);
    return {{ "values" if WHOLE else "select(vec4f(), values, (tokens < vec4u(p.tokens)) & vec4(state < p.states))" }};
}
fn c4(id: vec3u, row: u32, state: u32) -> vec4f {
    let token = id.x * CHUNK + row;
    let first = min(state, (p.states - 1u) & ~3u);
    let values = c_source4({{ view.row("c", "id.z", "min(token, p.tokens - 1u)") }} + id.y * p.c_group + first, p.states - first);
    return {{ "values" if WHOLE else "select(vec4f(), values, token < p.tokens && state < p.states)" }};
}

{{ fragments.entry() }} {
    let t = subgroup * LANES + lane;
    let id = vec3u(group.x, group.y / 2u, group.z);
    let matrix = (id.z * p.groups + id.y) * p.chunks + id.x;
    var values: array<vec4f, 2u * EACH>;
    var top = 0.0;
{% for name, columns in [("b", "CHUNK"), ("c", "STATES")] %}
    if group.y % 2u == {{ loop.index0 }}u {
        for (var n = 0u; n < EACH; n++) {
            let item = n * THREADS + t;
            let row = item / 32u / ({{ columns }} / 16u) * 16u + item % 32u / 2u;
            let column = item / 32u % ({{ columns }} / 16u) * 16u + item % 2u * 8u;
            values[2u * n] = {{ name }}4(id, row, column);
            values[2u * n + 1u] = {{ name }}4(id, row, column + 4u);
            top = max(top, top_of(values[2u * n], values[2u * n + 1u]));
        }
    }
{% endfor %}
    tops[subgroup] = subgroup_top(top);
    workgroupBarrier();
    for (var n = 0u; n < SUBGROUPS; n++) { top = max(top, tops[n]); }

    let inverse = inverse_of(unit_of(top));
    if t == 0u { units[2u * matrix + group.y % 2u] = unit_of(top); }
    for (var n = 0u; n < EACH; n++) {
        let item = n * THREADS + t;
        let cut = halve(values[2u * n] * inverse, values[2u * n + 1u] * inverse, true);
        let at = matrix * OPERAND + item / 32u * 64u + item % 32u;
        if group.y % 2u == 0u {
            b[at] = cut.high;
            b[at + 32u] = cut.low;
        } else {
            c[at] = cut.high;
            c[at + 32u] = cut.low;
        }
    }
}
