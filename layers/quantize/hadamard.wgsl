// The rotation of a row that its team holds as norm/rows.wgsl deals it out with a BLOCK: an invocation has 16 channels
// of each of its blocks, and trades them twice with the others of that block. Afterwards its channels are consecutive.
const NORM = 1.0 / sqrt(f32(BLOCK));  // what `rotate` leaves out of the orthogonal Hadamard matrix

alias Row = array<vec4f, EACH>;
var<workgroup> traded: array<vec4f, ROWS * TEAM * 9u / 2u>;

fn mix_within(four: vec4f) -> vec4f {
    let pairs = vec4f(four.x + four.y, four.x - four.y, four.z + four.w, four.z - four.w);
    return vec4f(pairs.xy + pairs.zw, pairs.xy - pairs.zw);
}
fn mix_pairs(m: mat4x4f) -> mat4x4f { return mat4x4f(m[0] + m[1], m[0] - m[1], m[2] + m[3], m[2] - m[3]); }
fn mix_halves(m: mat4x4f) -> mat4x4f { return mat4x4f(m[0] + m[2], m[1] + m[3], m[0] - m[2], m[1] - m[3]); }

// A gap after every eight vectors spreads them over the banks.
fn spaced(vector: u32) -> u32 { return vector + vector / 8u; }
fn give(first: u32, step: u32, m: mat4x4f) {
    traded[spaced(first)] = m[0];
    traded[spaced(first + step)] = m[1];
    traded[spaced(first + 2u * step)] = m[2];
    traded[spaced(first + 3u * step)] = m[3];
}
fn take(first: u32, step: u32) -> mat4x4f {
    return mat4x4f(traded[spaced(first)], traded[spaced(first + step)], traded[spaced(first + 2u * step)], traded[spaced(first + 3u * step)]);
}

// From vectors t % SHARERS + n * SHARERS of a block to its vectors 4 * (t % SHARERS) + n.
fn hadamard(t: u32, own: mat4x4f) -> mat4x4f {
    let block = t / SHARERS * BLOCK / 4u;
    let within = mat4x4f(mix_within(own[0]), mix_within(own[1]), mix_within(own[2]), mix_within(own[3]));
    workgroupBarrier();
    give(block + t % SHARERS, SHARERS, mix_halves(mix_pairs(within)));
    workgroupBarrier();
    let middle = block + t % SHARERS / 4u * 16u + t % 4u;
    let mixed = mix_pairs(take(middle, 4u));
    if BLOCK == 256u { give(middle, 4u, mix_halves(mixed)); } else { give(middle, 4u, mixed); }
    workgroupBarrier();
    return mix_halves(mix_pairs(take(4u * t, 1u)));
}

fn block_of(u: ptr<function, Row>, e: u32) -> mat4x4f { return mat4x4f((*u)[4u * e], (*u)[4u * e + 1u], (*u)[4u * e + 2u], (*u)[4u * e + 3u]); }
fn set_block(u: ptr<function, Row>, e: u32, m: mat4x4f) {
    (*u)[4u * e] = m[0];
    (*u)[4u * e + 1u] = m[1];
    (*u)[4u * e + 2u] = m[2];
    (*u)[4u * e + 3u] = m[3];
}

fn rotate(t: u32, u: ptr<function, Row>) {
    for (var e = 0u; e < OWN_BLOCKS; e++) { set_block(u, e, hadamard(t, block_of(u, e))); }
}
