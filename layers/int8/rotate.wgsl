// Takes rows to the basis in which they are quantised, and to 8 bits; or back.
//
// Contract  With H the orthogonal Hadamard matrix of each BLOCK channels, and s[c] = balance[c], or its inverse with
//           INVERSE: scales[i] * y[i] = H (s * x[i]), rounded, where scales[i] brings the row's largest to 127. A row that
//           is not finite gets a scale that is not. A y of floats has no scales and is not rounded.
//           With RESTORE, y[i] = H (scales[i] * x[i]) / s, and scales is optional.
// Layout    x: [rows, WIDTH]. y: [rows, PADDED], whole blocks. scales: [rows]. balance: [p.period, WIDTH], of which row i
//           takes row i % p.period.
// Tile      An invocation keeps 16 channels of each of EACH blocks, and trades them twice with the others of its block.
//           TEAM invocations take a row, and a workgroup ROWS rows. Grid: ceil(rows / ROWS).
// Given     WIDTH; BLOCK, 128 or 256; TEAM, a multiple of BLOCK / 16; ROWS; INVERSE; RESTORE. A y of floats needs whole blocks.
{% import "common/access.wgsl" as access with context %}
{% set ROUND = type.y == "i8" %}
{% set BLOCKS = -(-WIDTH // BLOCK) %}
{% set EACH = -(-BLOCKS * BLOCK // (16 * TEAM)) %}
const WIDTH = {{ WIDTH }}u;
const BLOCK = {{ BLOCK }}u;
const PADDED = {{ BLOCKS }}u * BLOCK;
const TEAM = {{ TEAM }}u;
const ROWS = {{ ROWS }}u;
const EACH = {{ EACH }}u;
const SHARERS = BLOCK / 16u;
const SMALLEST = 1e-12;  // of a scale

struct Params { rows: u32, period: u32 }
var<uniform> p: Params;
{{ access.input4("x", WIDTH % 4 == 0) }}
{{ access.input4("balance", WIDTH % 4 == 0) }}
{% if not ROUND %}
  {% if type.scales %}
var<storage, read> scales: array<f32>;
  {% endif %}
{{ access.output4("y") }}
{% else %}
var<storage, read_write> scales: array<f32>;
var<storage, read_write> y: array<vec4u>;
var<workgroup> tops: array<atomic<u32>, ROWS>;
{% endif %}
var<workgroup> traded: array<vec4f, ROWS * TEAM * 9u / 2u>;

fn factor(row: u32, channel: u32) -> vec4f {
    let four = balance4(row % p.period * WIDTH + channel, WIDTH - channel);
    return {{ "1.0 / select(four, vec4f(1.0), four == vec4f())" if INVERSE != RESTORE else "four" }};
}

fn mix_within(four: vec4f) -> vec4f {
    let pairs = vec4f(four.x + four.y, four.x - four.y, four.z + four.w, four.z - four.w);
    return vec4f(pairs.xy + pairs.zw, pairs.xy - pairs.zw);
}
fn mix_pairs(m: mat4x4f) -> mat4x4f { return mat4x4f(m[0] + m[1], m[0] - m[1], m[2] + m[3], m[2] - m[3]); }
fn mix_halves(m: mat4x4f) -> mat4x4f { return mat4x4f(m[0] + m[2], m[1] + m[3], m[0] - m[2], m[1] - m[3]); }

// A gap after every eight vectors spreads them over the banks.
fn spaced(vector: u32) -> u32 { return vector + vector / 8u; }
fn give(first: u32, step: u32, m: mat4x4f) {
{% for n in range(4) %}
    traded[spaced(first + {{ n }}u * step)] = m[{{ n }}];
{% endfor %}
}
fn take(first: u32, step: u32) -> mat4x4f {
    return mat4x4f({% for n in range(4) %}traded[spaced(first + {{ n }}u * step)], {% endfor %});
}

// From vectors t % SHARERS + n * SHARERS of a block to its vectors 4 * (t % SHARERS) + n.
fn hadamard(t: u32, own: mat4x4f) -> mat4x4f {
    let block = t / SHARERS * BLOCK / 4u;
    let within = mat4x4f(mix_within(own[0]), mix_within(own[1]), mix_within(own[2]), mix_within(own[3]));
    workgroupBarrier();
    give(block + t % SHARERS, SHARERS, mix_halves(mix_pairs(within)));
    workgroupBarrier();
    let middle = block + t % SHARERS / 4u * 16u + t % 4u;
    give(middle, 4u, {{ "mix_halves" if BLOCK == 256 }}(mix_pairs(take(middle, 4u))));
    workgroupBarrier();
    return mix_halves(mix_pairs(take(4u * t, 1u)));
}

fn low_bytes(four: vec4u) -> u32 { return (((four.w * 256u + four.z) * 256u + four.y) * 256u + four.x - 0x8b400000u) ^ 0x80808080u; }

@compute @workgroup_size(TEAM * ROWS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) t: u32) {
    let live = group.x * ROWS + t / TEAM < p.rows;
    let row = min(group.x * ROWS + t / TEAM, p.rows - 1u);
    const NORM = 1.0 / sqrt(f32(BLOCK));
{% if ROUND %}
    if t < ROWS { atomicStore(&tops[t], 0u); }
{% endif %}

    var own: array<mat4x4f, EACH>;
    let first = t % TEAM / SHARERS * BLOCK + t % SHARERS * 4u;
{% for e in range(EACH) %}{% for n in range(4) %}
    {
        let c = first + {{ e * TEAM * 16 + n * BLOCK // 4 }}u;
        {{ "if c < WIDTH " if (e + 1) * TEAM * 16 > WIDTH }}{ own[{{ e }}][{{ n }}] = x4(row * WIDTH + c, WIDTH - c){{ " * factor(row, c)" if not RESTORE }}; }
    }
{% endfor %}{% endfor %}
{% for e in range(EACH) %}
    own[{{ e }}] = hadamard(t, own[{{ e }}]);
{% endfor %}

{% if not ROUND %}
    for (var e = 0u; e < EACH; e++) {
        for (var n = 0u; n < 4u; n++) {
            let c = 16u * (e * TEAM + t % TEAM) + 4u * n;
            if live && c < WIDTH { put_y4(row * WIDTH + c, 4u, own[e][n] * NORM{{ " * scales[row]" if type.scales }}{{ " * factor(row, c)" if RESTORE }}); }
        }
    }
{% else %}
    // `max` drops a NaN, but one fills its whole block, and as bits it is the largest of all.
    var four = vec4f(SMALLEST * 127.0 / NORM);
    var top = 0u;
    for (var e = 0u; e < EACH; e++) {
        for (var n = 0u; n < 4u; n++) { four = max(four, abs(own[e][n])); }
        top = max(top, bitcast<u32>(own[e][0].x) & 0x7fffffffu);
    }
    atomicMax(&tops[t / TEAM], max(top, bitcast<u32>(max(max(four.x, four.y), max(four.z, four.w)))));
    workgroupBarrier();
    let largest = bitcast<f32>(atomicLoad(&tops[t / TEAM]));
    if live && t % TEAM == 0u { scales[row] = largest * (NORM / 127.0); }
    for (var e = 0u; e < EACH; e++) {
        let vector = e * TEAM + t % TEAM;
        // Adding 1.5 * 2^23 + 128 rounds, and leaves the integer plus 128 alone in the low bits.
        let unit = vec4f(127.0 / largest);
        let bytes = vec4u({% for n in range(4) %}low_bytes(bitcast<vec4u>(fma(own[e][{{ n }}], unit, vec4f(12582912.0 + 128.0)))), {% endfor %});
        if live && vector < PADDED / 16u { y[row * (PADDED / 16u) + vector] = bytes; }
    }
{% endif %}
}
