// What both kernels of the causal 3D convolution share: one output frame from up to three input frames.
//
// Contract  y[r, c, o] = residual[r, c, o] + bias[o] + sum x_t[STRIDE r + i - top, STRIDE c + j - left, e] * weight[t, e, i, j, o]
//           over frames t >= p.first_frame, taps i, j < TAPS and channels e, with zeros outside the frame.
//           With UPSAMPLE there are four such convolutions, the phases (a, b): each has its own weights and its
//           padding less by (a, b), and writes pixels (2r + a, 2c + b).
// Layout    x0 .. x2, oldest first: [height, width, inputs]. y, residual: [out_height, out_width, n], twice as high
//           and wide with UPSAMPLE. weight: [phases, FRAMES, inputs, TAPS, TAPS, n]. Channels are multiples of 8.
// Defines   tile; FRAMES; TAPS; STRIDE; UPSAMPLE; RELU, to keep only what is positive of y.
{% import "common/access.wgsl" as access with context %}
{% if RELU %}
{% include "common/activations.wgsl" %}
{% endif %}
const FRAMES = {{ FRAMES }}u;
const TAPS = {{ TAPS }}u;
const STRIDE = {{ STRIDE }}u;

struct Params {
    height: u32,
    width: u32,
    inputs: u32,
    out_height: u32,
    out_width: u32,
    n: u32,  // output channels
    top: u32,
    left: u32,
    first_frame: u32,
    m: u32,  // out_height * out_width
    k: u32,  // the terms of one sum
}
var<uniform> p: Params;
{{ access.input4("bias") }}
{% if type.residual %}
{{ access.input4("residual", true, type.residual == "f16") }}
{% endif %}
{{ access.output4("y") }}

// The input pixel under tap (0, 0), as (row, column). Outside the frame it wraps round to a huge value.
fn corner(pixel: vec2u, phase: u32) -> vec2u { return pixel * STRIDE + vec2u(phase / 2u, phase % 2u) - vec2u(p.top, p.left); }
fn inside(pixel: vec2u) -> bool { return pixel.x < p.height && pixel.y < p.width; }

fn index_of(pixel: vec2u, phase: u32, col: u32) -> u32 {
{% if UPSAMPLE %}
    return ((2u * pixel.x + phase / 2u) * 2u * p.out_width + 2u * pixel.y + phase % 2u) * p.n + col;
{% else %}
    return (pixel.x * p.out_width + pixel.y) * p.n + col;
{% endif %}
}

// With ADDS, the including kernel has loaded the residual into `addend`.
fn put_pixel(pixel: vec2u, phase: u32, col: u32, sum: vec4f) {
    let at = index_of(pixel, phase, col);
    let value = sum + bias4(col, 4u){{ " + vec4f(addend)" if ADDS is defined and ADDS else " + residual4(at, 4u)" if type.residual }};
    put_y4(at, 4u, {{ "relu(value)" if RELU else "value" }});
}
