// Ends a row-wise kernel in 8 bits: put_rounded(t, row, live, u) takes the row as `rotate` leaves it.
//
// Contract  scales[i] * y[i] = NORM * u[i], rounded, where the scale brings the row's largest to 127; with PER_HEAD each
//           block has its own. A row that is not finite gets a scale that is not.
// Layout    y: i8 [rows, PADDED], whole blocks. scales: [rows], or with PER_HEAD [rows, blocks].
// Requires  clear_largest(t) is called first, and a barrier after it.
{% include "quantize/hadamard.wgsl" %}
const PER_HEAD = {{ PER_HEAD | lower }};
const PADDED = (WIDTH + BLOCK - 1u) / BLOCK * BLOCK;
const SMALLEST = 1e-12;  // of a scale

var<storage, read_write> scales: array<f32>;
var<storage, read_write> y: array<vec4u>;
var<workgroup> largest: array<atomic<u32>, OWN_BLOCKS * ROWS * TEAM / SHARERS>;

fn group_of(t: u32, e: u32) -> u32 { return select(t / TEAM, (e * ROWS * TEAM + t) / SHARERS, PER_HEAD); }
fn clear_largest(t: u32) { if t < OWN_BLOCKS * ROWS * TEAM / SHARERS { atomicStore(&largest[t], 0u); } }

// Adding 1.5 * 2^23 + 128 rounds, and leaves the integer plus 128 alone in the low bits.
fn bytes_of(four: vec4f, unit: f32) -> u32 {
    let bits = bitcast<vec4u>(fma(four, vec4f(unit), vec4f(12582912.0 + 128.0)));
    return (((bits.w * 256u + bits.z) * 256u + bits.y) * 256u + bits.x - 0x8b400000u) ^ 0x80808080u;
}

fn put_rounded(t: u32, row: u32, live: bool, u: ptr<function, Row>) {
    var top = 0u;
    for (var e = 0u; e < OWN_BLOCKS; e++) {
        let m = block_of(u, e);
        let four = max(max(abs(m[0]), abs(m[1])), max(abs(m[2]), abs(m[3])));
        let most = max(max(max(four.x, four.y), max(four.z, four.w)), SMALLEST * 127.0 / NORM);
        // `max` drops a NaN, but one fills its whole block, and as bits it is the largest of all.
        top = max(select(top, 0u, PER_HEAD), max(bitcast<u32>(most), bitcast<u32>(m[0].x) & 0x7fffffffu));
        if PER_HEAD || e == OWN_BLOCKS - 1u { atomicMax(&largest[group_of(t, e)], top); }
    }
    workgroupBarrier();
    for (var e = 0u; e < OWN_BLOCKS; e++) {
        let vector = e * TEAM + t % TEAM;
        let most = bitcast<f32>(atomicLoad(&largest[group_of(t, e)]));
        let unit = 127.0 / most;
        let m = block_of(u, e);
        if live && vector < PADDED / 16u {
            y[row * (PADDED / 16u) + vector] = vec4u(bytes_of(m[0], unit), bytes_of(m[1], unit), bytes_of(m[2], unit), bytes_of(m[3], unit));
            if PER_HEAD && vector % SHARERS == 0u { scales[row * (PADDED / BLOCK) + vector / SHARERS] = most * (NORM / 127.0); }
            if !PER_HEAD && vector == 0u { scales[row] = most * (NORM / 127.0); }
        }
    }
}
