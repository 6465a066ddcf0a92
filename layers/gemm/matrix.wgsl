// The tiled product behind the linear kernel on the matrix units.
//
// Contract  emit(row, col, sum_k A[row, k] * B[col .. col + 3, k]) for row < p.rows, col < p.cols, summed in f32.
// Requires  common/matrix.wgsl, included first. The including kernel defines p.rows, p.cols, p.depth and these,
//           which are called only within range:
//             load_a(row, k), load_b(col, k) -> vec4u     eight f16 along k, with zeros past p.depth
//             emit(row, col, sum: vec4f)
//           They may read `batch`, the grid's third coordinate.
// Tile      A workgroup owns tile.rows x tile.cols outputs, shared by tile.down x tile.across subgroups, and takes k
//           in steps of tile.depth. While one step is multiplied, the next waits in registers; fragments are loaded one
//           slice ahead, so that the matrix units have work across each barrier.
//           Grid: (column tiles, row tiles, batches).
// Given     tile; optionally WHOLE, if p.depth is a multiple of the tile's, p.cols of 4, and the result holds a tile;
//           optionally BYTES, if the loaders give matrix.vector_bytes i8, which a step takes in as many vectors.
{% import "common/fragments.wgsl" as fragments with context %}
{% import "common/jobs.wgsl" as jobs %}
{% set THREADS = tile.down * tile.across * matrix.lanes %}
{% set DOWN, ACROSS = tile.rows // tile.down // matrix.m, tile.cols // tile.across // matrix.n %}
{% set WHOLE = WHOLE is defined and WHOLE %}
{% set BYTES = BYTES is defined and BYTES %}
{% set KIND, EACH, DEEP = ("Byte", matrix.vector_bytes, matrix.byte_k) if BYTES else ("", 8, matrix.k) %}
{% set V = tile.depth // 8 %}
{% set SLICES = V * EACH // DEEP %}
{% set operands = [("a", "row0", "p.rows", tile.rows, 0), ("b", "col0", "p.cols", tile.cols, tile.rows)] %}
{% set VECTORS = tile.workgroup_bytes(matrix) // 16 %}
const THREADS = {{ THREADS }}u;
const V = {{ V }}u;  // vectors of a row in one step
const EACH = {{ EACH }}u;  // elements of a vector
const BK = V * EACH;
const PITCH = V | 1u;  // odd, so that the eight rows of a fragment load miss each other's banks
const BAND = 8u;  // workgroups run down a band of this many row tiles first, so that their operands stay in cache

var<private> batch: u32;
var<workgroup> staged: array<vec4u, {{ VECTORS }}>;  // the rows of A, then those of B

// The first row that an invocation loads. Eight neighbouring loads take rows that land in different banks.
fn line(t: u32) -> u32 {
    let n = t / V;
{% if V in (2, 4) %}
    return n / 8u * 8u + n % (8u / V) * V + n % 8u / (8u / V);
{% else %}
    return n;
{% endif %}
}

{% set STEP = THREADS // V %}
{% macro each_load() %}
  {% for name, first, count, lines, offset in operands %}
    {% for n in range(-(-lines // STEP)) %}
        {{ jobs.guard(n, lines, STEP, "own_line") }}{ {{ caller("next_%s%d" % (name, n), name, first, count, offset, n * STEP) | trim }} }
    {% endfor %}
  {% endfor %}
{% endmacro %}
{% macro fetch(k0) %}
  {% call(next, name, first, count, offset, step) each_load() %}
    {% if WHOLE %}
            {{ next }} = load_{{ name }}({{ first }} + own_line + {{ step }}u, EACH * (min({{ k0 }}, p.depth - BK) / EACH + t % V));
    {% else %}
            let k = {{ k0 }} + EACH * (t % V); {{ next }} = vec4u(); if k < p.depth { {{ next }} = load_{{ name }}(min({{ first }} + own_line + {{ step }}u, {{ count }} - 1u), k); }
    {% endif %}
  {% endcall %}
{% endmacro %}
{% macro put() %}
  {% call(next, name, first, count, offset, step) each_load() %}
            staged[own_line * PITCH + t % V + {{ offset + step }}u * PITCH] = {{ next }};
  {% endcall %}
{% endmacro %}
{% macro load_slice(k) %}
  {% for i in range(DOWN) %}
        a{{ k }}_{{ i }} = subgroupMatrixLoad<{{ KIND }}Left, row_major>(&staged, own_a + ({{ i }}u * FM * PITCH + {{ k * DEEP // EACH }}u), PITCH);
  {% endfor %}
  {% for j in range(ACROSS) %}
        b{{ k }}_{{ j }} = subgroupMatrixLoad<{{ KIND }}Right, col_major>(&staged, own_b + ({{ j }}u * FN * PITCH + {{ k * DEEP // EACH }}u), PITCH);
  {% endfor %}
{% endmacro %}
{% macro multiply_slice(k) %}
  {% for i in range(DOWN) %}
    {% for j in range(ACROSS) %}
        sum{{ i }}_{{ j }} = subgroupMatrixMultiplyAccumulate(a{{ k }}_{{ i }}, b{{ k }}_{{ j }}, sum{{ i }}_{{ j }});
    {% endfor %}
  {% endfor %}
{% endmacro %}

{{ fragments.entry() }} {
    batch = group.z;
    let t = subgroup * LANES + lane;
    let tiles = vec2u(p.cols + {{ tile.cols - 1 }}u, p.rows + {{ tile.rows - 1 }}u) / vec2u({{ tile.cols }}u, {{ tile.rows }}u);
    let band = group.y / BAND * BAND;
    let height = min(BAND, tiles.y - band);
    let order = (group.y - band) * tiles.x + group.x;
{% if WHOLE %}
    // The last tiles move back inside and repeat some outputs, so that neither loads nor stores need a check.
    let row0 = min((band + order % height) * {{ tile.rows }}u, p.rows - {{ tile.rows }}u);
    let col0 = min(order / height * {{ tile.cols }}u, p.cols - {{ tile.cols }}u);
{% else %}
    let row0 = (band + order % height) * {{ tile.rows }}u;
    let col0 = order / height * {{ tile.cols }}u;
{% endif %}
    let own_row = subgroup / {{ tile.across }}u * {{ DOWN }}u * FM;
    let own_col = subgroup % {{ tile.across }}u * {{ ACROSS }}u * FN;
    let own_line = line(t);
    let own_a = own_row * PITCH;
    let own_b = ({{ tile.rows }}u + own_col) * PITCH;

{% for i in range(DOWN) %}
  {% for j in range(ACROSS) %}
    var sum{{ i }}_{{ j }} = {{ KIND }}Sum();
  {% endfor %}
{% endfor %}
{% for name, first, count, lines, offset in operands %}
  {% for n in range(-(-lines // STEP)) %}
    var next_{{ name }}{{ n }}: vec4u;
  {% endfor %}
{% endfor %}

{% for k in range(SLICES) %}
  {% for i in range(DOWN) %}
    var a{{ k }}_{{ i }}: {{ KIND }}Left;
  {% endfor %}
  {% for j in range(ACROSS) %}
    var b{{ k }}_{{ j }}: {{ KIND }}Right;
  {% endfor %}
{% endfor %}

{{ fetch("0u") }}
{{ put() }}
{{ fetch("BK") }}
    workgroupBarrier();
{{ load_slice(0) }}
    // `min` hides the trip count, so the driver keeps the steps apart when it unrolls.
    for (var k0 = 0u; k0 < p.depth; k0 = min(k0 + BK, p.depth)) {
{% for k in range(SLICES - 1) %}
{{ load_slice(k + 1) }}
  {% if loop.last %}
        workgroupBarrier();
{{ put() }}
  {% endif %}
{{ multiply_slice(k) }}
{% endfor %}
        workgroupBarrier();
{{ load_slice(0) }}
{{ fetch("k0 + 2u * BK") }}
{{ multiply_slice(SLICES - 1) }}
    }
    workgroupBarrier();

{% call(i) fragments.drain(DOWN, ACROSS, tile.down * tile.across, VECTORS, "i32" if BYTES else "f32") %}
        let place = vec2u(row0 + own_row + {{ i }}u * FM + row, col0 + own_col + col);
        {{ "if place.x < p.rows && place.y < p.cols " if not WHOLE }}{ emit(place.x, place.y, sum); }
{% endcall %}
}
