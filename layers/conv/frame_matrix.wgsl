// The causal 3D convolution of frame.wgsl as an implicit product, on the matrix units.
//
// Tile      A workgroup owns tile.rows x FM output pixels and tile.cols channels, shared by tile.down x tile.across
//           subgroups. A step stages tile.depth channels of one frame: the patch with its halo, once, and the weights
//           of all taps. A fragment is FM pixels of one row, so a tap is only an offset, and the taps of one column
//           share their fragments. The next step is fetched early in this one, and fragments
//           are loaded one slice ahead.
//           Grid: (channel tiles x column tiles, row tiles, phases).
// Requires  x and weight in f16.
// Given     Also EVEN, if inputs and cols are multiples of the tile's; WHOLE, if besides the frame is at least a tile.
{% import "common/fragments.wgsl" as fragments with context %}
{% import "common/jobs.wgsl" as jobs %}
{% include "common/matrix.wgsl" %}
{% include "conv/frame.wgsl" %}
{% for t in range(FRAMES) %}
var<storage, read> x{{ t }}: array<vec4u>;
{% endfor %}
var<storage, read> weight: array<vec4u>;

{% set THREADS = tile.down * tile.across * matrix.lanes %}
{% set DOWN, ACROSS = tile.rows // tile.down, tile.cols // tile.across // matrix.n %}
{% set HALO_ROWS, HALO_COLS = (tile.rows - 1) * STRIDE + TAPS, (matrix.m - 1) * STRIDE + TAPS %}
{% set PATCH_JOBS, WEIGHT_JOBS = HALO_ROWS * HALO_COLS * tile.depth // 8, tile.depth * TAPS * TAPS * tile.cols // 8 %}
{% set VECTORS = tile.workgroup_bytes(matrix, TAPS, STRIDE) // 16 %}
const THREADS = {{ THREADS }}u;
const HALO_COLS = {{ HALO_COLS }}u;
const DEPTH = {{ tile.depth }}u;
const V = DEPTH / 8u;
const COL_VECTORS = {{ tile.cols // 8 }}u;
const PIXEL_PITCH = V | 1u;  // odd pitches keep the eight rows of a fragment load in different banks
const CHANNEL_PITCH = (TAPS * TAPS * COL_VECTORS) | 1u;
const WEIGHTS = {{ HALO_ROWS }}u * HALO_COLS * PIXEL_PITCH;

var<workgroup> staged: array<vec4u, {{ VECTORS }}>;  // the patch, then from WEIGHTS on [channel][tap][column]

// Where a job of staging the patch reads, in vectors, at channel 0.
const OUTSIDE = 0xffffffffu;
fn source_of(job: u32, origin: vec2u) -> u32 {
    let pixel = origin + vec2u(job / V / HALO_COLS, job / V % HALO_COLS);
    return select(OUTSIDE, (pixel.x * p.width + pixel.y) * (p.inputs / 8u) + job % V, inside(pixel));
}

{% macro each_job(count) %}
  {% for n in range(-(-count // THREADS)) %}
        {{ jobs.guard(n, count, THREADS) }}{
            let job = t + {{ n * THREADS }}u;
{{ caller(n) }}
        }
  {% endfor %}
{% endmacro %}
{% macro fetch() %}
  {% for frame in range(FRAMES) %}
        {{ "else " if not loop.first }}{{ "if frame == %du " % frame if not loop.last }}{
    {% call(n) each_job(PATCH_JOBS) %}
      {% if EVEN %}
            next_x{{ n }} = x{{ frame }}[select(source{{ n }}, 0u, source{{ n }} == OUTSIDE) + channel0 / 8u];
      {% else %}
            next_x{{ n }} = vec4u();
            if source{{ n }} != OUTSIDE && channel0 / 8u + job % V < p.inputs / 8u { next_x{{ n }} = x{{ frame }}[source{{ n }} + channel0 / 8u]; }
      {% endif %}
    {% endcall %}
        }
  {% endfor %}
        {
            let line0 = ((group.z * FRAMES + frame) * p.inputs + channel0) * TAPS * TAPS;
  {% call(n) each_job(WEIGHT_JOBS) %}
    {% if EVEN %}
            next_w{{ n }} = weight[line0 * (p.cols / 8u) + col0 / 8u + (job + job / COL_VECTORS * (p.cols / 8u - COL_VECTORS))];
    {% else %}
            // Past the last channel or column, any finite weight will do: it meets zeros, or its sum is dropped.
            let line = line0 + min(job / COL_VECTORS, (p.inputs - channel0) * TAPS * TAPS - 1u);
            next_w{{ n }} = weight[line * (p.cols / 8u) + min(col0 / 8u + job % COL_VECTORS, p.cols / 8u - 1u)];
    {% endif %}
  {% endcall %}
        }
        // On to the next step. The last frame is fetched again after the end, and not used.
        channel0 += DEPTH;
        frame = min(frame + u32(channel0 >= p.inputs), FRAMES - 1u);
        channel0 = select(channel0, 0u, channel0 >= p.inputs);
{% endmacro %}
{% macro put() %}
  {% call(n) each_job(PATCH_JOBS) %}
            staged[job / V * PIXEL_PITCH + job % V] = select(next_x{{ n }}, vec4u(), source{{ n }} == OUTSIDE);
  {% endcall %}
  {% call(n) each_job(WEIGHT_JOBS) %}
            staged[WEIGHTS + job + job / (TAPS * TAPS * COL_VECTORS) * (CHANNEL_PITCH - TAPS * TAPS * COL_VECTORS)] = next_w{{ n }};
  {% endcall %}
{% endmacro %}
{# A slice is FK channels of one tap; slices run down a column of taps, and the slices of a column share rows. #}
{% set SLICES = tile.depth // matrix.k * TAPS * TAPS %}
{% macro load_slice(n) %}
  {% set column, k, dx, dy = n // TAPS, n // TAPS // TAPS, n // TAPS % TAPS, n % TAPS %}
  {% for i in range(DOWN) if dy < STRIDE or i == DOWN - 1 %}
        a{{ column }}_{{ i * STRIDE + dy }} = subgroupMatrixLoad<Left, row_major>(&staged, own_patch + ({{ (i * STRIDE + dy) * HALO_COLS + dx }}u * PIXEL_PITCH + {{ k }}u * FK / 8u), STRIDE * PIXEL_PITCH);
  {% endfor %}
  {% for j in range(ACROSS) %}
        b{{ n }}_{{ j }} = subgroupMatrixLoad<Right, row_major>(&staged, own_weights + ({{ k }}u * FK * CHANNEL_PITCH + {{ dy * TAPS + dx }}u * COL_VECTORS + {{ j }}u * FN / 8u), CHANNEL_PITCH);
  {% endfor %}
{% endmacro %}
{% macro multiply_slice(n) %}
  {% for i in range(DOWN) %}
    {% for j in range(ACROSS) %}
        sum{{ i }}_{{ j }} = subgroupMatrixMultiplyAccumulate(a{{ n // TAPS }}_{{ i * STRIDE + n % TAPS }}, b{{ n }}_{{ j }}, sum{{ i }}_{{ j }});
    {% endfor %}
  {% endfor %}
{% endmacro %}

{{ fragments.entry() }} {
    let t = subgroup * LANES + lane;
    let col_tiles = (p.cols + {{ tile.cols - 1 }}u) / {{ tile.cols }}u;
    let col0 = group.x % col_tiles * {{ tile.cols }}u;
    var pixel0 = vec2u(group.y * {{ tile.rows }}u, group.x / col_tiles * FM);
{% if WHOLE %}
    // The last tiles move back inside and repeat some pixels, so that no branch holds the residual's loads back.
    pixel0 = min(pixel0, vec2u(p.out_height - {{ tile.rows }}u, p.out_width - FM));
{% endif %}
    let own_row = subgroup / {{ tile.across }}u * {{ DOWN }}u;
    let own_col = subgroup % {{ tile.across }}u * {{ ACROSS }}u * FN;
    let own_patch = own_row * STRIDE * HALO_COLS * PIXEL_PITCH;
    let own_weights = WEIGHTS + own_col / 8u;

{% for i in range(DOWN) %}
  {% for j in range(ACROSS) %}
    var sum{{ i }}_{{ j }} = Sum();
  {% endfor %}
{% endfor %}
{% for n in range(SLICES) %}
  {% for r in range((DOWN - 1) * STRIDE + TAPS) if n % TAPS == 0 %}
    var a{{ n // TAPS }}_{{ r }}: Left;
  {% endfor %}
  {% for j in range(ACROSS) %}
    var b{{ n }}_{{ j }}: Right;
  {% endfor %}
{% endfor %}
{% for n in range(-(-PATCH_JOBS // THREADS)) %}
    let source{{ n }} = source_of(t + {{ n * THREADS }}u, corner(pixel0, group.z));
    var next_x{{ n }}: vec4u;
{% endfor %}
{% for n in range(-(-WEIGHT_JOBS // THREADS)) %}
    var next_w{{ n }}: vec4u;
{% endfor %}

    let steps = (FRAMES - p.first_frame) * ((p.inputs + DEPTH - 1u) / DEPTH);
    var frame = p.first_frame;
    var channel0 = 0u;
{{ fetch() }}
{{ put() }}
    workgroupBarrier();
{{ load_slice(0) }}
    // `min` hides the trip count, so the driver keeps the steps apart when it unrolls.
    for (var step = 0u; step < steps; step = min(step + 1u, steps)) {
{% if SLICES == 2 %}
{{ fetch() }}
{% endif %}
{% for n in range(SLICES - 1) %}
{{ load_slice(n + 1) }}
  {% if loop.last %}
        workgroupBarrier();
{{ put() }}
  {% endif %}
{{ multiply_slice(n) }}
  {% if loop.first and not loop.last %}
{{ fetch() }}
  {% endif %}
{% endfor %}
        workgroupBarrier();
{{ load_slice(0) }}
{{ multiply_slice(SLICES - 1) }}
    }
    workgroupBarrier();

{% call(i) fragments.drain(DOWN, ACROSS, tile.down * tile.across, VECTORS) %}
        let pixel = pixel0 + vec2u(own_row + {{ i }}u, row);
        {{ "if pixel.x < p.out_height && pixel.y < p.out_width && col0 + own_col + col < p.cols " if not WHOLE }}{
            put_pixel(pixel, group.z, col0 + own_col + col, sum);
        }
{% endcall %}
}
