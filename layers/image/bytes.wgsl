// Decoded pixels as RGB bytes.
//
// Contract  y[i, c] = trunc((clamp(x[i, c], -1, 1) + 1) / 2 * 255) for c < 3
//           With UNIT_RANGE it is round(clamp(x[i, c], 0, 1) * 255), ties to even.
// Layout    x: [pixels, 8]. y: bytes [pixels, 3]. pixels is a multiple of 4.
// Tile      An invocation takes 4 pixels, which make 3 words. Grid: ceil(pixels / 1024).
// Defines   UNIT_RANGE.
{% import "common/access.wgsl" as access with context %}

struct Params { pixels: u32 }
var<uniform> p: Params;
{{ access.input4("x") }}
var<storage, read_write> y: array<u32>;

fn rgb(pixel: u32) -> u32 {
{% if UNIT_RANGE %}
    let bytes = vec3u(round(saturate(x4(8u * pixel, 4u).rgb) * 255.0));
{% else %}
    let bytes = vec3u((clamp(x4(8u * pixel, 4u).rgb, vec3f(-1.0), vec3f(1.0)) + 1.0) * 127.5);
{% endif %}
    return bytes.r | (bytes.g << 8u) | (bytes.b << 16u);
}

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let i = 4u * id.x;
    if i >= p.pixels { return; }
    let four = vec4u(rgb(i), rgb(i + 1u), rgb(i + 2u), rgb(i + 3u));
    y[3u * id.x] = four.x | (four.y << 24u);
    y[3u * id.x + 1u] = (four.y >> 8u) | (four.z << 16u);
    y[3u * id.x + 2u] = (four.z >> 16u) | (four.w << 8u);
}
