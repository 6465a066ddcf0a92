// Where an invocation of a portable kernel stands in its TY x TX grid, as (x, y). Four neighbours make a square: they
// then read two vectors of each operand between them, which NVIDIA's workgroup memory serves sooner.
fn place_of(t: u32) -> vec2u {
    if TX % 2u == 1u || TY % 2u == 1u || {{ cpu | lower }} { return vec2u(t % TX, t / TX); }
    return vec2u(t / 2u % TX / 2u * 2u + t % 2u, t / (2u * TX) * 2u + t / 2u % 2u);
}
