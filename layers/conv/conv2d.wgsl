// What the kernels of the 2D convolution share.
//
// Contract  y[n, r, c, g cols + o] = bias[g cols + o] + sum w[g, o, i, j, k] *
//             x[n, r stride_y + i dilation_y - pad_y, c stride_x + j dilation_x - pad_x, g inputs + k]
//           over taps i, j and the group's channels k, with zeros outside the image, summed in f32.
//           Each optional, there follow: times scale, plus shift, plus residual (laid out as y), and ACTIVATION.
// Layout    x: [images, height, width, groups * inputs]. y: [images, out_height, out_width, groups * cols].
//           A line is one row of one output image. This dispatch writes `lines` of them from `first_line` on, and
//           its bindings begin at the elements x_start and y_start. Each kernel has its own order of the weights.
// Defines   WIDE_OUT, if four output channels can move at once; ACTIVATION, of common/activations.wgsl, or none.
{% import "common/access.wgsl" as access with context %}

struct Params {
    height: u32, width: u32, out_height: u32, out_width: u32,
    groups: u32, inputs: u32, n: u32,  // a group's input and output channels
    taps_y: u32, taps_x: u32, stride_y: u32, stride_x: u32, dilation_y: u32, dilation_x: u32, pad_y: u32, pad_x: u32,
    first_line: u32, lines: u32, x_start: u32, y_start: u32,
    m: u32,  // lines * out_width
    k: u32,  // the terms of one sum
}
var<uniform> p: Params;
{% for name in ["bias", "scale", "shift", "residual"] if type[name] %}
{{ access.input4(name, WIDE_OUT) }}
{% endfor %}
{% include "common/activations.wgsl" %}
{{ access.output4("y", WIDE_OUT) }}

// The input row and column under a tap. Outside the image they are past its size, if need be by wrapping round.
fn row_under(line: u32, tap: u32) -> u32 { return line % p.out_height * p.stride_y + tap * p.dilation_y - p.pad_y; }
fn column_under(column: u32, tap: u32) -> u32 { return column * p.stride_x + tap * p.dilation_x - p.pad_x; }

fn pixel_at(line: u32, row: u32, column: u32) -> u32 {
    return ((line / p.out_height * p.height + row) * p.width + column) * (p.groups * p.inputs) - p.x_start;
}

fn put(pixel: u32, channel: u32, n: u32, sum: vec4f) {
    let at = pixel * (p.groups * p.n) + channel - p.y_start;
    let normed = (sum + bias4(channel, n)){{ " * scale4(channel, n)" if type.scale }}{{ " + shift4(channel, n)" if type.shift }};
    put_y4(at, n, {{ ACTIVATION or "" }}(normed{{ " + residual4(at, n)" if type.residual }}));
}
