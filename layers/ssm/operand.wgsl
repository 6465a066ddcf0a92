// Cuts each chunk of b or c into halves, for the scan on the matrix units.
//
// Contract  unit * (high + low) = source, and zero past its last token and state.
// Layout    source: a view [sequences, tokens, groups, states]. units: [sequences, groups, chunks]. halves: for each of
//           those a matrix [CHUNK, STATES] or, if TRANSPOSED, [STATES, CHUNK]; see halves.wgsl.
// Tile      A workgroup takes one chunk. Grid: (chunks, groups, sequences).
// Given     tile; STATES; TRANSPOSED; WIDE, if every row starts and ends on a multiple of 4.
{% import "common/access.wgsl" as access with context %}
{% import "common/fragments.wgsl" as fragments with context %}
{% import "ssm/view.wgsl" as view %}
{% include "common/matrix.wgsl" %}
{% include "ssm/halves.wgsl" %}
const EACH = OPERAND / 2u / THREADS;
const ACROSS = {{ "CHUNK" if TRANSPOSED else "STATES" }} / 16u;

struct Params { {{ view.fields("source") }} source_group: u32, tokens: u32, states: u32, chunks: u32, groups: u32 }
var<uniform> p: Params;
{{ access.input1("source") if TRANSPOSED else access.input4("source", WIDE) }}
var<storage, read_write> halves: array<vec4u>;
var<storage, read_write> units: array<f32>;
var<workgroup> tops: array<f32, SUBGROUPS>;

// Four elements of the matrix, along a row.
fn four(id: vec3u, row: u32, column: u32) -> vec4f {
    let token = id.x * CHUNK + {{ "column" if TRANSPOSED else "row" }};
    let state = {{ "row" if TRANSPOSED else "column" }};
    let start = {{ view.row("source", "id.z", "0u") }} + id.y * p.source_group + min(state, (p.states - 1u) & {{ "~0u" if TRANSPOSED else "~3u" }});
{% if TRANSPOSED %}
    let tokens = token + vec4u(0u, 1u, 2u, 3u);
    let at = start + min(tokens, vec4u(p.tokens - 1u)) * p.source_token;
    let values = vec4f(source1(at.x), source1(at.y), source1(at.z), source1(at.w));
    return select(vec4f(), values, (tokens < vec4u(p.tokens)) & vec4(state < p.states));
{% else %}
    let values = source4(start + min(token, p.tokens - 1u) * p.source_token, p.states - min(state, p.states));
    return select(vec4f(), values, token < p.tokens && state < p.states);
{% endif %}
}

{{ fragments.entry() }} {
    let t = subgroup * LANES + lane;
    var values: array<vec4f, 2u * EACH>;
    var top = 0.0;
    for (var n = 0u; n < EACH; n++) {
        let item = n * THREADS + t;
        let row = item / 32u / ACROSS * 16u + item % 32u / 2u;
        let column = item / 32u % ACROSS * 16u + item % 2u * 8u;
        values[2u * n] = four(group, row, column);
        values[2u * n + 1u] = four(group, row, column + 4u);
        top = max(top, top_of(values[2u * n], values[2u * n + 1u]));
    }
    tops[subgroup] = subgroup_top(top);
    workgroupBarrier();
    for (var n = 0u; n < SUBGROUPS; n++) { top = max(top, tops[n]); }

    let matrix = (group.z * p.groups + group.y) * p.chunks + group.x;
    let inverse = inverse_of(unit_of(top));
    if t == 0u { units[matrix] = unit_of(top); }
    for (var n = 0u; n < EACH; n++) {
        let item = n * THREADS + t;
        let cut = halve(values[2u * n] * inverse, values[2u * n + 1u] * inverse);
        let at = matrix * OPERAND + item / 32u * 64u + item % 32u;
        halves[at] = cut.high;
        halves[at + 32u] = cut.low;
    }
}
