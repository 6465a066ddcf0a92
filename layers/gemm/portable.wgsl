// The tiled product behind the portable linear and convolution kernels. It uses core WGSL alone.
//
// Contract  emit(row, col, sum_k A[row, k] * B[col .. col + 3, k]) for row < p.m, col < p.n. Words of f32 and i8 are
//           summed exactly as such; words of f16 in f16 for one step, and then in f32.
// Requires  The including kernel defines p.m, p.n, p.k and these, which are called only within range:
//             Loaded                      vec4u for four words, or a vector of four floats that become words of f32
//             load_a(row, k) -> Loaded    A[row, k ..], with zeros past p.k
//             load_b(col, k) -> Loaded    B[col, k ..]; or with B_ALONG_N, B[col .. col + 3, k] and, in f16, then k + 1
//             emit(row, col, sum: vec4f)
//           They may read `batch`, the grid's third coordinate.
// Tile      A workgroup owns tile.m x tile.n outputs and takes STEP words of k at a time; an invocation keeps DOWN x
//           ACROSS blocks of 4 x 4 in registers. A job of staging is four words of four rows.
//           Grid: (tiles of n, tiles of m, batches).
// Defines   tile; optionally GATHERS, if the loaders are slow to find their operands. An invocation with few jobs then
//           fetches the next step's while this one is multiplied, which would slow a plain product of f32 down.
{% import "common/words.wgsl" as words with context %}
{{ constants(tile.constants(cpu)) }}
{{ words.declare(tile.word) }}
{% include "common/places.wgsl" %}
const ALONG_N = {{ (B_ALONG_N is defined and B_ALONG_N) | lower }};
const AHEAD = {{ (GATHERS is defined and GATHERS or tile.word != "f32") | lower }} && ROUNDS <= 3u;
const A_JOBS = A_QUADS * STEP / 4u;
const JOBS = (A_QUADS + B_QUADS) * STEP / 4u;
const FOUR: u32 = 4;

alias Block = Block_{{ tile.word }};
alias Job = array<Loaded, 4>;

var<private> batch: u32;
// [word][quad of rows or columns], with two spare vectors after every fourth word to spread the transposing writes.
var<workgroup> staged_a: array<vec4u, STEP * A_QUADS + STEP / 2u>;
var<workgroup> staged_b: array<vec4u, STEP * B_QUADS + STEP / 2u>;
fn staged_at(word: u32, quad: u32, quads: u32) -> u32 { return word * quads + word / 4u * 2u + quad; }

// A job's first word within the step, and its quad. Neighbouring jobs read neighbouring memory.
fn job_along_k(job: u32) -> vec2u { return vec2u(job % (STEP / 4u) * 4u, job / (STEP / 4u)); }
fn job_of_b(job: u32) -> vec2u { return select(job_along_k(job), vec2u(job / B_QUADS * 4u, job % B_QUADS), ALONG_N); }

// Loads nothing out of range and uses nothing that it loads, so that the four loads overlap.
fn fetch_job(job: u32, corner: vec2u, k0: u32) -> Job {
    let last = (p.k - 1u) & ~(4u * EACH - 1u);
    var loaded: Job;
    if job < A_JOBS {
        let place = job_along_k(job);
        let k = min(k0 + place.x * EACH, last);
        for (var i = 0u; i < FOUR; i++) { loaded[i] = load_a(min(corner.x + 4u * place.y + i, p.m - 1u), k); }
        return loaded;
    }
    let place = job_of_b(job - A_JOBS);
    let col = corner.y + 4u * place.y;
    let k = min(k0 + place.x * EACH, last);
    for (var i = 0u; i < FOUR; i++) {
        if ALONG_N {
            loaded[i] = load_b(min(col, (p.n - 1u) & ~3u), k + min(i * EACH, p.k - EACH - k));
        } else {
            loaded[i] = load_b(min(col + i, p.n - 1u), k);
        }
    }
    return loaded;
}

fn words_of(loaded: Loaded) -> vec4u { return {{ "bitcast<vec4u>(vec4f(loaded))" if tile.word == "f32" else "loaded" }}; }
fn across_rows(loaded: Job, word: u32) -> vec4u {
    return staged_{{ tile.word }}(vec4u(words_of(loaded[0])[word], words_of(loaded[1])[word], words_of(loaded[2])[word], words_of(loaded[3])[word]));
}

fn stage_job(job: u32, k0: u32, loaded: Job) {
    if job < A_JOBS {
        let place = job_along_k(job);
        for (var i = 0u; i < FOUR; i++) {
            staged_a[staged_at(place.x + i, place.y, A_QUADS)] = select(vec4u(), across_rows(loaded, i), k0 + place.x * EACH < p.k);
        }
        return;
    }
    let place = job_of_b(job - A_JOBS);
    for (var i = 0u; i < FOUR; i++) {
        let vector = select(across_rows(loaded, i), words_of(loaded[i]), ALONG_N);
        staged_b[staged_at(place.x + i, place.y, B_QUADS)] = select(vec4u(), vector, k0 + (place.x + select(0u, i, ALONG_N)) * EACH < p.k);
    }
}

fn has_job(t: u32, round: u32) -> bool { return (round + 1u) * THREADS <= JOBS || t + round * THREADS < JOBS; }

fn multiply_step(blocks: ptr<function, array<Block, BLOCKS>>, place: vec2u) {
    for (var first = 0u; first < STEP; first += UNROLL) {
        for (var w = 0u; w < UNROLL; w++) {
            var a: array<vec4u, DOWN>;
            for (var i = 0u; i < DOWN; i++) { a[i] = staged_a[staged_at(first + w, i * TY + place.y, A_QUADS)]; }
            for (var j = 0u; j < ACROSS; j++) {
                let b = staged_b[staged_at(first + w, j * TX + place.x, B_QUADS)];
                for (var i = 0u; i < DOWN; i++) { (*blocks)[j * DOWN + i] = product_{{ tile.word }}((*blocks)[j * DOWN + i], a[i], b); }
            }
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) t: u32) {
    batch = group.z;
    let corner = 4u * vec2u(group.y * A_QUADS, group.x * B_QUADS);
    let place = place_of(t);
    var blocks: array<Block, BLOCKS>;
    var sums: array<mat4x4f, BLOCKS>;
    var next: array<Job, ROUNDS>;
    if AHEAD {
        for (var n = 0u; n < ROUNDS; n++) { if has_job(t, n) { next[n] = fetch_job(t + n * THREADS, corner, 0u); } }
    }

    for (var k0 = 0u; k0 < p.k; k0 += STEP * EACH) {
        if AHEAD {
            for (var n = 0u; n < ROUNDS; n++) { if has_job(t, n) { stage_job(t + n * THREADS, k0, next[n]); } }
        } else {
            for (var job = t; job < JOBS; job += THREADS) { stage_job(job, k0, fetch_job(job, corner, k0)); }
        }
        workgroupBarrier();
        if AHEAD && k0 + STEP * EACH < p.k {
            for (var n = 0u; n < ROUNDS; n++) { if has_job(t, n) { next[n] = fetch_job(t + n * THREADS, corner, k0 + STEP * EACH); } }
        }
        multiply_step(&blocks, place);
{% if tile.word == "f16" %}
        for (var n = 0u; n < BLOCKS; n++) {
            sums[n] += floats_f16(blocks[n]);
            blocks[n] = Block();
        }
{% endif %}
        workgroupBarrier();
    }

    // On a CPU the last loop stays a loop, which compiles several times faster. It indexes a copy of the sums.
    var done: array<vec4f, 4u * BLOCKS>;
    for (var n = 0u; n < BLOCKS; n++) {
        let block = {{ "sums[n]" if tile.word == "f16" else "floats_%s(blocks[n])" % tile.word }};
        for (var i = 0u; i < FOUR; i++) { done[4u * n + i] = block[i]; }
    }
    for (var n = 0u; n < {{ "4u * BLOCKS" if cpu else "OWN_QUADS" }}; n++) {
        let row = corner.x + (n / 4u % DOWN * TY + place.y) * 4u + n % 4u;
        let col = corner.y + (n / 4u / DOWN * TX + place.x) * 4u;
        if row < p.m && col < p.n { emit(row, col, done[n]); }
    }
}
