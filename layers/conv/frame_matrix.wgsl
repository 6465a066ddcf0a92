// The causal 3D convolution of frame.wgsl as an implicit product, on the matrix units.
//
// Tile      A workgroup owns ROWS x FM output pixels and BN channels, of which a subgroup has DOWN x ACROSS fragments.
//           A step stages BK channels of one frame: the patch with its halo, once, and the weights of all taps. A
//           fragment is FM pixels of one row, so a tap is only an offset, and the taps of one column share their
//           fragments. A slice is FK channels of one tap; slices run down a column of taps. The next step is fetched
//           early in this one, and fragments are loaded one slice ahead.
//           Grid: (channel tiles x column tiles, row tiles, phases).
// Requires  x and weight in f16.
// Defines   Also EVEN, if inputs and n are multiples of the tile's; WHOLE, if besides the frame is at least a tile.
{% import "common/fragments.wgsl" as fragments with context %}
{% include "common/matrix.wgsl" %}
{% set ADDS = WHOLE and type.residual %}
{% include "conv/frame.wgsl" %}
{% for t in range(FRAMES) %}
var<storage, read> x{{ t }}: array<vec4u>;
{% endfor %}
var<storage, read> weight: array<vec4u>;

{{ constants(tile.constants(matrix, TAPS, STRIDE), unroll=not cpu) }}
const EVEN = {{ EVEN | lower }};
const WHOLE = {{ WHOLE | lower }};
const VECTORS = BK / 8u;
const COL_VECTORS = BN / 8u;
const PIXEL_PITCH = {{ fragments.spread("VECTORS") }} | 1u;  // odd pitches keep the eight rows of a fragment load in different banks
const CHANNEL_VECTORS = TAPS * TAPS * COL_VECTORS;
const CHANNEL_PITCH = {{ fragments.spread("CHANNEL_VECTORS") }} | 1u;
const WEIGHTS = HALO_ROWS * HALO_COLS * PIXEL_PITCH;
const PATCH_JOBS = HALO_ROWS * HALO_COLS * VECTORS;
const WEIGHT_JOBS = BK * CHANNEL_VECTORS;
const OWN_ROWS = (DOWN - 1u) * STRIDE + TAPS;  // of the patch
const OUTSIDE = 0xffffffffu;

alias Element = f32;
alias Sums = array<Sum, DOWN * ACROSS>;
alias Lefts = array<Left, SLICES / TAPS * OWN_ROWS>;
alias Rights = array<Right, SLICES * ACROSS>;

var<workgroup> staged: array<vec4u, STAGED>;  // the patch, then from WEIGHTS on [channel][tap][column]
var<private> t: u32;
var<private> frame: u32;  // with channel0, the step that is fetched next
var<private> channel0: u32;
var<private> sources: array<u32, PATCH_ROUNDS>;  // where each job of the patch reads, in vectors, at channel 0
var<private> next_x: array<vec4u, PATCH_ROUNDS>;
var<private> next_w: array<vec4u, WEIGHT_ROUNDS>;

fn has_job(round: u32, jobs: u32) -> bool { return (round + 1u) * THREADS <= jobs || t + round * THREADS < jobs; }

fn source_of(job: u32, origin: vec2u) -> u32 {
    let pixel = origin + vec2u(job / VECTORS / HALO_COLS, job / VECTORS % HALO_COLS);
    return select(OUTSIDE, (pixel.x * p.width + pixel.y) * (p.inputs / 8u) + job % VECTORS, inside(pixel));
}

fn fetch_patch() {
{% for t in range(FRAMES) %}
    {{ "else " if not loop.first }}{{ "if frame == %du " % t if not loop.last }}{
        for (var n = 0u; n < PATCH_ROUNDS; n++) {
            if has_job(n, PATCH_JOBS) {
                let real = sources[n] != OUTSIDE;
                if !EVEN { next_x[n] = vec4u(); }
                if EVEN || (real && channel0 / 8u + (t + n * THREADS) % VECTORS < p.inputs / 8u) {
                    next_x[n] = x{{ t }}[select(0u, sources[n], real) + channel0 / 8u];
                }
            }
        }
    }
{% endfor %}
}

fn weight_index(job: u32, line0: u32, col0: u32) -> u32 {
    if EVEN { return line0 * (p.n / 8u) + col0 / 8u + (job + job / COL_VECTORS * (p.n / 8u - COL_VECTORS)); }
    // Past the last channel or column, any finite weight will do: it meets zeros, or its sum is dropped.
    let line = line0 + min(job / COL_VECTORS, (p.inputs - channel0) * TAPS * TAPS - 1u);
    return line * (p.n / 8u) + min(col0 / 8u + job % COL_VECTORS, p.n / 8u - 1u);
}

fn fetch(phase: u32, col0: u32) {
    fetch_patch();
    let line0 = ((phase * FRAMES + frame) * p.inputs + channel0) * TAPS * TAPS;
    for (var n = 0u; n < WEIGHT_ROUNDS; n++) {
        if has_job(n, WEIGHT_JOBS) { next_w[n] = weight[weight_index(t + n * THREADS, line0, col0)]; }
    }
    // The last frame is fetched again after the end, and not used.
    channel0 += BK;
    frame = min(frame + u32(channel0 >= p.inputs), FRAMES - 1u);
    channel0 = select(channel0, 0u, channel0 >= p.inputs);
}

fn stage() {
    for (var n = 0u; n < PATCH_ROUNDS; n++) {
        let job = t + n * THREADS;
{% set at = "job / VECTORS * PIXEL_PITCH + " ~ fragments.spread("job % VECTORS") %}
        if has_job(n, PATCH_JOBS) { {{ fragments.put("staged", at, "select(next_x[n], vec4u(), sources[n] == OUTSIDE)") }} }
    }
    for (var n = 0u; n < WEIGHT_ROUNDS; n++) {
        let job = t + n * THREADS;
{% set at = "WEIGHTS + %s + job / CHANNEL_VECTORS * (CHANNEL_PITCH - %s)" % (fragments.spread("job"), fragments.spread("CHANNEL_VECTORS")) %}
        if has_job(n, WEIGHT_JOBS) { {{ fragments.put("staged", at, "next_w[n]") }} }
    }
}

// `own` is the subgroup's first row and channel within the tile.
fn load_slice(a: ptr<function, Lefts>, b: ptr<function, Rights>, own: vec2u, slice: u32) {
    let k = slice / TAPS / TAPS * FK;
    let tap = vec2u(slice % TAPS, slice / TAPS % TAPS);
    for (var i = 0u; i < DOWN; i++) {
        let row = i * STRIDE + tap.x;
        if tap.x < STRIDE || i == DOWN - 1u {
            let at = own.x * STRIDE * HALO_COLS * PIXEL_PITCH + ((row * HALO_COLS + tap.y) * PIXEL_PITCH + k / {{ matrix.in_vector }}u);
            a[slice / TAPS * OWN_ROWS + row] = subgroupMatrixLoad<Left, row_major>(&staged, at, STRIDE * PIXEL_PITCH);
        }
    }
    for (var j = 0u; j < ACROSS; j++) {
        let at = own.y / {{ matrix.in_vector }}u + (WEIGHTS + k * CHANNEL_PITCH + (tap.x * TAPS + tap.y) * {{ fragments.spread("COL_VECTORS") }} + j * FN / {{ matrix.in_vector }}u);
        b[slice * ACROSS + j] = subgroupMatrixLoad<Right, row_major>(&staged, at, CHANNEL_PITCH);
    }
}

fn multiply_slice(sums: ptr<function, Sums>, a: ptr<function, Lefts>, b: ptr<function, Rights>, slice: u32) {
    for (var i = 0u; i < DOWN; i++) {
        let left = slice / TAPS * OWN_ROWS + i * STRIDE + slice % TAPS;
        for (var j = 0u; j < ACROSS; j++) {
            sums[i * ACROSS + j] = subgroupMatrixMultiplyAccumulate(a[left], b[slice * ACROSS + j], sums[i * ACROSS + j]);
        }
    }
}

var<private> own_phase: u32;
{% if ADDS %}
alias Addend = vec4<{{ "f16" if type.residual == "f16" else "f32" }}>;
var<private> addend: Addend;
fn load_addend(first: vec3u, i: u32, within: vec2u) -> Addend {
    let place = first + vec3u(i, within);
    return residual_vector(index_of(place.xy, own_phase, place.z) / 4u);
}
{% endif %}
fn put_sums(first: vec3u, i: u32, within: vec2u, four: vec4f) {
    let place = first + vec3u(i, within);
    if WHOLE || all(place < vec3u(p.out_height, p.out_width, p.n)) { put_pixel(place.xy, own_phase, place.z, four); }
}
{% include "common/drain.wgsl" %}

{{ fragments.entry() }} {
    t = subgroup * LANES + lane;
    own_phase = group.z;
    let col_tiles = (p.n + BN - 1u) / BN;
    let col0 = group.x % col_tiles * BN;
    var pixel0 = vec2u(group.y * ROWS, group.x / col_tiles * FM);
    // The last tiles move back inside and repeat some pixels, so that no branch holds the residual's loads back.
    if WHOLE { pixel0 = min(pixel0, vec2u(p.out_height - ROWS, p.out_width - FM)); }
    let own = vec2u(subgroup / SUBGROUPS_ACROSS * DOWN, subgroup % SUBGROUPS_ACROSS * ACROSS * FN);
    for (var n = 0u; n < PATCH_ROUNDS; n++) { sources[n] = source_of(t + n * THREADS, corner(pixel0, own_phase)); }
    var sums: Sums;
    var a: Lefts;
    var b: Rights;

    let steps = (FRAMES - p.first_frame) * ((p.inputs + BK - 1u) / BK);
    frame = p.first_frame;
    fetch(own_phase, col0);
    stage();
    workgroupBarrier();
    load_slice(&a, &b, own, 0u);
    // `min` hides the trip count, so the driver keeps the steps apart when it unrolls.
    for (var step = 0u; step < steps; step = min(step + 1u, steps)) {
        if SLICES == 2u { fetch(own_phase, col0); }
        for (var slice = 0u; slice < EARLY_SLICES; slice++) {
            load_slice(&a, &b, own, slice + 1u);
            if slice == 0u { fetch(own_phase, col0); }
            multiply_slice(&sums, &a, &b, slice);
        }
        load_slice(&a, &b, own, SLICES - 1u);
        workgroupBarrier();
        stage();
        workgroupBarrier();
        multiply_slice(&sums, &a, &b, SLICES - 2u);
        load_slice(&a, &b, own, 0u);
        multiply_slice(&sums, &a, &b, SLICES - 1u);
    }
    drain(&sums, subgroup, lane, vec3u(pixel0 + vec2u(own.x, 0u), col0 + own.y));
}
