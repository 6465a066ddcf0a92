// What the scan's kernels on the matrix units share. Those take only f16, so an f32 operand is divided by a power of two,
// its unit, and cut into a high and a low half. Three products then keep 22 bits of it; low * low is dropped.
//
// In storage such a matrix lies in blocks of 16 x 16: 32 vectors of high halves, row by row, then 32 of low ones.
// Requires  common/matrix.wgsl, included first, with FM = FN = FK.
// Defines   tile; STATES, padded to whole chunks.
const F = FM;
const CHUNK = {{ tile.chunk }}u;
const SUBGROUPS = CHUNK / F;
const THREADS = SUBGROUPS * LANES;
const STATES = {{ STATES }}u;
const OPERAND = CHUNK * STATES / 4u;  // the vectors of a chunk's b, or its c
const TRIANGLE = CHUNK / 16u * (CHUNK / 16u + 1u) / 2u;  // the blocks of a chunk's weights

struct Halves { high: vec4u, low: vec4u }

// Dividing by this brings `top` just under 2^15.
fn unit_of(top: f32) -> f32 { return bitcast<f32>((clamp(bitcast<u32>(top) >> 23u, 15u, 254u) - 14u) << 23u); }
fn inverse_of(unit: f32) -> f32 { return bitcast<f32>((254u << 23u) - bitcast<u32>(unit)); }

fn top_of(first: vec4f, second: vec4f) -> f32 {
    let four = max(abs(first), abs(second));
    return max(max(four.x, four.y), max(four.z, four.w));
}

// As integers, which is one instruction. The values are not negative.
fn subgroup_top(value: f32) -> f32 { return bitcast<f32>(subgroupMax(bitcast<u32>(value))); }

// Cut by its bits: a compiler may drop a conversion to f16 and back. Rounding one operand of a product to the nearest is
// enough to leave low * low without a bias.
fn high_half(four: vec4f, nearest: bool) -> vec4f {
    return bitcast<vec4f>((bitcast<vec4u>(four) + select(0u, 0x1000u, nearest)) & vec4u(0xffffe000u));
}

fn pack8(first: vec4f, second: vec4f) -> vec4u {
    return vec4u(pack2x16float(first.xy), pack2x16float(first.zw), pack2x16float(second.xy), pack2x16float(second.zw));
}

fn halve(first: vec4f, second: vec4f, nearest: bool) -> Halves {
    let high = array(high_half(first, nearest), high_half(second, nearest));
    return Halves(pack8(high[0], high[1]), pack8(first - high[0], second - high[1]));
}

// Where the high halves of the fragment at (row, column) start, in a matrix `columns` wide or in a lower triangle.
fn in_block(block: u32, row: u32, column: u32) -> u32 { return 64u * block + row % 16u * 2u + column % 16u / 8u; }
fn in_matrix(row: u32, column: u32, columns: u32) -> u32 { return in_block(row / 16u * (columns / 16u) + column / 16u, row, column); }
fn in_triangle(row: u32, column: u32) -> u32 { return in_block(row / 16u * (row / 16u + 1u) / 2u + column / 16u, row, column); }
