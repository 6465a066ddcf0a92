// RoPE. Of each head's 64 pairs of channels, 22 turn by the token's frame, 21 by its row and 21 by its column. Tokens
// fill a [p.frames, p.height, p.width] grid. turns: [frames + height + width, 22] of (cos, sin).
var<storage, read> turns: array<vec2f>;

fn turned(pair: vec2f, m: u32, token: u32) -> vec2f {
    var at = token / (p.height * p.width) * 22u + m;
    if m >= 22u { at = (p.frames + token / p.width % p.height) * 22u + m - 22u; }
    if m >= 43u { at = (p.frames + p.height + token % p.width) * 22u + m - 43u; }
    let turn = turns[at];
    return vec2f(pair.x * turn.x - pair.y * turn.y, pair.x * turn.y + pair.y * turn.x);
}

fn rope(four: vec4f, channel: u32, token: u32) -> vec4f {
    let m = channel % 128u / 2u;
    return vec4f(turned(four.xy, m, token), turned(four.zw, m + 1u, token));
}
