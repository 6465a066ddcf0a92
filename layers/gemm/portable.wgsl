// The tiled product behind the portable linear and convolution kernels. It uses core WGSL alone.
//
// Contract  emit(row, col, sum_k A[row, k] * B[col .. col + 3, k]) for row < p.rows, col < p.cols, summed in f32.
// Requires  The including kernel defines p.rows, p.cols, p.depth and these, which are called only within range:
//             load_a(row, k) -> vec4f     A[row, k .. k + 3], with zeros past p.depth
//             load_b(col, k) -> vec4f     B[col, k .. k + 3]; or with B_ALONG_COLS, B[col .. col + 3, k]
//             emit(row, col, sum: vec4f)
//           They may read `batch`, the grid's third coordinate. With HALVES, both loaders give vectors of halves;
//           GemmFour is their type either way.
// Tile      A workgroup owns tile.rows x tile.cols outputs and takes k in steps of tile.depth; an invocation keeps
//           tile.own_rows x tile.own_cols of them in registers. Operands are staged in blocks of 4 x 4.
//           Grid: (column tiles, row tiles, batches).
// Given     tile; optionally GATHERS, if the loaders are slow to find their operands. An invocation with few blocks then
//           fetches the next step's while this one is multiplied, which would slow a plain product down.
{% import "common/jobs.wgsl" as jobs %}
{% set TX, TY = tile.cols // tile.own_cols, tile.rows // tile.own_rows %}
{% set OWN_ROWS, OWN_COLS = range(tile.own_rows), range(tile.own_cols // 4) %}
{% set ALONG_COLS = B_ALONG_COLS is defined and B_ALONG_COLS %}
{% set JOBS = (tile.rows + tile.cols) * tile.depth // 16 %}
{% set OWN_JOBS = range(-(-JOBS // (TX * TY))) %}
{% set AHEAD = GATHERS is defined and GATHERS and OWN_JOBS | length <= 3 %}
const THREADS = {{ TX * TY }}u;
const TX = {{ TX }}u;
const TY = {{ TY }}u;
const BK = {{ tile.depth }}u;
const A_QUADS = {{ tile.rows // 4 }}u;
const B_QUADS = {{ tile.cols // 4 }}u;

var<private> batch: u32;
// [k][quad of rows or columns], with two spare vectors after every fourth k to spread the transposing writes.
var<workgroup> staged_a: array<vec4f, BK * A_QUADS + BK / 2u>;
var<workgroup> staged_b: array<vec4f, BK * B_QUADS + BK / 2u>;
fn at(k: u32, quad: u32, quads: u32) -> u32 { return k * quads + k / 4u * 2u + quad; }

alias GemmFour = vec4<{{ "f16" if HALVES is defined and HALVES else "f32" }}>;
alias GemmBlock = array<GemmFour, 4>;
const GEMM_A_JOBS = A_QUADS * BK / 4u;

// A job's first k within the step, and its quad. Neighbouring jobs read neighbouring memory.
fn gemm_place_a(job: u32) -> vec2u { return vec2u(job % (BK / 4u) * 4u, job / (BK / 4u)); }
fn gemm_place_b(job: u32) -> vec2u { return {{ "vec2u(job / B_QUADS * 4u, job % B_QUADS)" if ALONG_COLS else "gemm_place_a(job)" }}; }

// Loads nothing out of range and uses nothing that it loads, so that the four loads overlap.
fn gemm_fetch(job: u32, row0: u32, col0: u32, k0: u32) -> GemmBlock {
    let last = (p.depth - 1u) & ~3u;
    if job < GEMM_A_JOBS {
        let row = row0 + 4u * gemm_place_a(job).y;
        let k = min(k0 + gemm_place_a(job).x, last);
        return GemmBlock({% for i in range(4) %}load_a(min(row + {{ i }}u, p.rows - 1u), k), {% endfor %});
    }
    let col = col0 + 4u * gemm_place_b(job - GEMM_A_JOBS).y;
    let k = min(k0 + gemm_place_b(job - GEMM_A_JOBS).x, last);
{% if ALONG_COLS %}
    return GemmBlock({% for i in range(4) %}load_b(min(col, (p.cols - 1u) & ~3u), k + min({{ i }}u, p.depth - 1u - k)), {% endfor %});
{% else %}
    return GemmBlock({% for i in range(4) %}load_b(min(col + {{ i }}u, p.cols - 1u), k), {% endfor %});
{% endif %}
}

{% macro stage_block(name, job, turn) %}
        let place = gemm_place_{{ name }}({{ job }});
        let block = {{ "transpose" if turn }}(widened);
  {% for i in range(4) %}
        staged_{{ name }}[at(place.x + {{ i }}u, place.y, {{ name | upper }}_QUADS)] = select(vec4f(), block[{{ i }}], k0 + place.x + {{ 0 if turn else i }}u < p.depth);
  {% endfor %}
{% endmacro %}
fn gemm_stage(job: u32, k0: u32, loaded: GemmBlock) {
    let widened = mat4x4f({% for i in range(4) %}vec4f(loaded[{{ i }}]), {% endfor %});
    if job < GEMM_A_JOBS {
{{ stage_block("a", "job", true) }}
    } else {
{{ stage_block("b", "job - GEMM_A_JOBS", not ALONG_COLS) }}
    }
}

{% macro each_job() %}
  {% for n in OWN_JOBS %}
        {{ jobs.guard(n, JOBS, TX * TY) }}{ {{ caller("next%d" % n, "t + %du" % (n * TX * TY)) | trim }} }
  {% endfor %}
{% endmacro %}
{% macro fetch_next(k0) %}
  {% call(next, job) each_job() %}{{ next }} = gemm_fetch({{ job }}, row0, col0, {{ k0 }});{% endcall %}
{% endmacro %}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) t: u32) {
    batch = group.z;
    let row0 = group.y * 4u * A_QUADS;
    let col0 = group.x * 4u * B_QUADS;
    let tx = t % TX;
    let ty = t / TX;
    var sums: array<vec4f, {{ tile.own_rows * tile.own_cols // 4 }}>;
{% if AHEAD %}
  {% for n in OWN_JOBS %}
    var next{{ n }}: GemmBlock;
  {% endfor %}
{{ fetch_next("0u") }}
{% endif %}

    for (var k0 = 0u; k0 < p.depth; k0 += BK) {
    {% if AHEAD %}
      {% call(next, job) each_job() %}gemm_stage({{ job }}, k0, {{ next }});{% endcall %}
        workgroupBarrier();
        if k0 + BK < p.depth {
{{ fetch_next("k0 + BK") }}
        }
    {% else %}
        for (var job = t; job < {{ JOBS }}u; job += THREADS) { gemm_stage(job, k0, gemm_fetch(job, row0, col0, k0)); }
        workgroupBarrier();
    {% endif %}
    {% set UNROLL = 2 if cpu else tile.depth %}
        for (var k = 0u; k < BK; k += {{ UNROLL }}u) {
        {% for u in range(UNROLL) %}
            {
            {% for i in range(tile.own_rows // 4) %}
                let a{{ i }} = staged_a[at(k + {{ u }}u, {{ i }}u * TY + ty, A_QUADS)];
            {% endfor %}
            {% for j in OWN_COLS %}
                let b{{ j }} = staged_b[at(k + {{ u }}u, {{ j }}u * TX + tx, B_QUADS)];
              {% for i in OWN_ROWS %}
                sums[{{ j * tile.own_rows + i }}] += a{{ i // 4 }}[{{ i % 4 }}] * b{{ j }};
              {% endfor %}
            {% endfor %}
            }
        {% endfor %}
        }
        workgroupBarrier();
    }

{% macro emit_own(n) %}
        let row = row0 + ({{ n }} % {{ tile.own_rows }}u / 4u * TY + ty) * 4u + {{ n }} % 4u;
        let col = col0 + ({{ n }} / {{ tile.own_rows }}u * TX + tx) * 4u;
        if row < p.rows && col < p.cols { emit(row, col, done[{{ n }}]); }
{% endmacro %}
{% if cpu %}
    // A loop compiles several times faster. It indexes a copy, so that the sums themselves stay in registers.
    var done = sums;
    for (var n = 0u; n < {{ tile.own_rows * tile.own_cols // 4 }}u; n++) {
{{ emit_own("n") }}
    }
{% else %}
    let done = sums;
  {% for n in range(tile.own_rows * tile.own_cols // 4) %}
    {
{{ emit_own("%du" % n) }}
    }
  {% endfor %}
{% endif %}
}
