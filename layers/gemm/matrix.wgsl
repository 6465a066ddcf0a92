// The tiled product behind the linear kernel on the matrix units.
//
// Contract  emit(row, col, sum_k A[row, k] * B[col .. col + 3, k]) for row < p.m, col < p.n, summed in f32 or i32.
// Requires  common/matrix.wgsl, included first. The including kernel defines p.m, p.n, p.k and these, which are called
//           only within range:
//             load_a(row, k), load_b(col, k) -> vec4u     EACH elements along k, with zeros past p.k
//             emit(row, col, sum: vec4f)
//           They may read `batch`, the grid's third coordinate.
// Tile      A workgroup owns BM x BN outputs, of which a subgroup has DOWN x ACROSS fragments, and takes k in steps of
//           VECTORS vectors. While one step is multiplied, the next waits in registers; fragments are loaded one slice
//           ahead, so that the matrix units have work across each barrier. Grid: (tiles of n, tiles of m, batches).
// Defines   tile; WHOLE, if p.k is whole steps, p.n a multiple of 4, and the result holds a tile; optionally BYTES, if
//           the loaders give i8 and not f16; with WHOLE, optionally ADDS: `emit` then finds addend_at(row, col) in
//           `addend`, of type Addend; and PRELOADS: each invocation then calls preload(corner, its index) at the start.
{% import "common/fragments.wgsl" as fragments with context %}
{% set BYTES = BYTES is defined and BYTES %}
{{ constants(tile.constants(matrix, BYTES), unroll=not cpu) }}
const WHOLE = {{ WHOLE | lower }};
const BK = VECTORS * EACH;
const PITCH = {{ fragments.spread("VECTORS") }} | 1u;  // odd, so that the eight rows of a fragment load miss each other's banks
const LINES = THREADS / VECTORS;  // the rows that one round of loads takes
const BAND = 4u;  // workgroups run down a band of this many row tiles first, so that their operands stay in cache

alias Element = {{ "i32" if BYTES else "f32" }};
alias A = {{ "ByteLeft" if BYTES else "Left" }};
alias B = {{ "ByteRight" if BYTES else "Right" }};
alias Sums = array<subgroup_matrix_result<Element, FN, FM>, DOWN * ACROSS>;
alias Lefts = array<A, SLICES * DOWN>;
alias Rights = array<B, SLICES * ACROSS>;

var<workgroup> staged: array<vec4u, STAGED>;  // the rows of A, then those of B
var<private> batch: u32;
var<private> own_line: u32;
var<private> own_vector: u32;
var<private> next_a: array<vec4u, A_ROUNDS>;
var<private> next_b: array<vec4u, B_ROUNDS>;

// The first row that an invocation loads. Eight neighbouring loads take rows that land in different banks.
fn line_of(t: u32) -> u32 {
    const ROWS = max(8u / VECTORS, 1u);
    let n = t / VECTORS;
    return select(n, n / 8u * 8u + n % ROWS * VECTORS + n % 8u / ROWS, VECTORS == 2u || VECTORS == 4u);
}
fn has_line(round: u32, lines: u32) -> bool { return (round + 1u) * LINES <= lines || own_line + round * LINES < lines; }

{% for name, count in [("a", "p.m"), ("b", "p.n")] %}
fn fetch_{{ name }}(row: u32, k0: u32) -> vec4u {
    if WHOLE { return load_{{ name }}(row, EACH * (min(k0, p.k - BK) / EACH + own_vector)); }
    let k = k0 + EACH * own_vector;
  {% if tile.frugal %}
    return select(vec4u(), load_{{ name }}(min(row, {{ count }} - 1u), min(k, (p.k - 1u) / EACH * EACH)), k < p.k);
  {% else %}
    var loaded = vec4u();
    if k < p.k { loaded = load_{{ name }}(min(row, {{ count }} - 1u), k); }
    return loaded;
  {% endif %}
}
{% endfor %}

{% macro fetch_lines(name, first, k0) %}
for (var n = 0u; n < {{ name | upper }}_ROUNDS; n++) { if has_line(n, {{ "BM" if name == "a" else "BN" }}) { next_{{ name }}[n] = fetch_{{ name }}({{ first }} + own_line + n * LINES, {{ k0 }}); } }
{%- endmacro %}
fn fetch(corner: vec2u, k0: u32) {
    {{ fetch_lines("b", "corner.y", "k0") }}
    {{ fetch_lines("a", "corner.x", "k0") }}
}

fn stage() {
    let first = own_line * PITCH + {{ fragments.spread("own_vector") }};
    for (var n = 0u; n < A_ROUNDS; n++) { if has_line(n, BM) { {{ fragments.put("staged", "first + n * LINES * PITCH", "next_a[n]") }} } }
    for (var n = 0u; n < B_ROUNDS; n++) { if has_line(n, BN) { {{ fragments.put("staged", "first + (BM + n * LINES) * PITCH", "next_b[n]") }} } }
}

fn load_slice(a: ptr<function, Lefts>, b: ptr<function, Rights>, own: vec2u, slice: u32) {
    for (var i = 0u; i < DOWN; i++) {
        a[slice * DOWN + i] = subgroupMatrixLoad<A, row_major>(&staged, own.x * PITCH + (i * FM * PITCH + slice * SLICE_VECTORS), PITCH);
    }
    for (var j = 0u; j < ACROSS; j++) {
        b[slice * ACROSS + j] = subgroupMatrixLoad<B, col_major>(&staged, (BM + own.y) * PITCH + (j * FN * PITCH + slice * SLICE_VECTORS), PITCH);
    }
}

fn multiply_slice(sums: ptr<function, Sums>, a: ptr<function, Lefts>, b: ptr<function, Rights>, slice: u32) {
    for (var i = 0u; i < DOWN; i++) {
        for (var j = 0u; j < ACROSS; j++) {
            sums[i * ACROSS + j] = subgroupMatrixMultiplyAccumulate(a[slice * DOWN + i], b[slice * ACROSS + j], sums[i * ACROSS + j]);
        }
    }
}

fn corner_of(group: vec3u) -> vec2u {
    let tiles = vec2u(p.m + BM - 1u, p.n + BN - 1u) / vec2u(BM, BN);
    let band = group.y / BAND * BAND;
    let height = min(BAND, tiles.x - band);
    let order = (group.y - band) * tiles.y + group.x;
    let corner = vec2u(band + order % height, order / height) * vec2u(BM, BN);
    // Whole tiles move back inside at the edges and repeat some outputs, so that neither loads nor stores need a check.
    return select(corner, min(corner, vec2u(p.m, p.n) - vec2u(BM, BN)), WHOLE);
}

{% set ADDS = ADDS is defined and ADDS %}
{% if ADDS %}
fn load_addend(corner: vec3u, i: u32, within: vec2u) -> Addend { return addend_at(corner.x + i * FM + within.x, corner.y + within.y); }
{% endif %}
fn put_sums(corner: vec3u, i: u32, within: vec2u, four: vec4f) {
    let place = corner.xy + vec2u(i * FM, 0u) + within;
    if WHOLE || (place.x < p.m && place.y < p.n) { emit(place.x, place.y, four); }
}
{% include "common/drain.wgsl" %}

{{ fragments.entry() }} {
    batch = group.z;
    own_line = line_of(subgroup * LANES + lane);
    own_vector = (subgroup * LANES + lane) % VECTORS;
    let corner = corner_of(group);
    let own = vec2u(subgroup / SUBGROUPS_ACROSS * DOWN * FM, subgroup % SUBGROUPS_ACROSS * ACROSS * FN);
    var sums: Sums;
    var a: Lefts;
    var b: Rights;

    fetch(corner, 0u);
    {{ "preload(corner, subgroup * LANES + lane);" if PRELOADS is defined and PRELOADS }}
    stage();
    fetch(corner, BK);
    workgroupBarrier();
    load_slice(&a, &b, own, 0u);
    // `min` hides the trip count, so the driver keeps the steps apart when it unrolls.
    for (var k0 = 0u; k0 < p.k; k0 = min(k0 + BK, p.k)) {
        for (var slice = 0u; slice < EARLY_SLICES; slice++) {
            load_slice(&a, &b, own, slice + 1u);
            multiply_slice(&sums, &a, &b, slice);
        }
        load_slice(&a, &b, own, SLICES - 1u);
        workgroupBarrier();
        stage();
        multiply_slice(&sums, &a, &b, SLICES - 2u);
        // Written out, since with a call in this place an H200 takes up to half as long again.
        {{ fetch_lines("a", "corner.x", "k0 + 2u * BK") }}
        {{ fetch_lines("b", "corner.y", "k0 + 2u * BK") }}
        workgroupBarrier();
        load_slice(&a, &b, own, 0u);
        multiply_slice(&sums, &a, &b, SLICES - 1u);
    }
    drain(&sums, subgroup, lane, vec3u(corner + own, 0u));
}
