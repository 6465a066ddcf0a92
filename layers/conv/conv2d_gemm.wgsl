// The convolution of conv2d.wgsl as an implicit product: the matrix of patches is never stored.
//
// Layout    weight: [groups, cols, taps_y, taps_x, inputs].
// Tile      See gemm/matrix.wgsl or gemm/portable.wgsl: m counts output pixels, n a group's output
//           channels, batches are groups, and k runs over taps and then channels.
// Requires  inputs is a multiple of 4; on the matrix units a multiple of 8, and x and weight in f16.
// Defines   tile; MATRIX; WHOLE, as gemm/matrix.wgsl defines it.
{% import "common/access.wgsl" as access with context %}
{% if MATRIX %}
{% include "common/matrix.wgsl" %}
{% endif %}
{% include "conv/conv2d.wgsl" %}
{% set HALVES = type.x == type.weight == "f16" %}
const LOAD = {{ 8 if MATRIX else 4 }}u;
alias Loaded = {{ "vec4u" if MATRIX else "vec4<f16>" if HALVES else "vec4f" }};
{% for name in ["x", "weight"] %}
{{ access.input8(name) if MATRIX else access.input4(name, true, HALVES) }}
{% endfor %}

fn load_a(pixel: u32, k: u32) -> Loaded {
    let line = p.first_line + pixel / p.out_width;
    let tap = k / p.inputs;
    let row = row_under(line, tap / p.taps_x);
    let column = column_under(pixel % p.out_width, tap % p.taps_x);
    var loaded = Loaded();
    if (row < p.height) & (column < p.width) {
        loaded = x_vector((pixel_at(line, row, column) + batch * p.inputs + k % p.inputs) / LOAD);
    }
    return loaded;
}

fn load_b(col: u32, k: u32) -> Loaded {
    return weight_vector((batch * p.n + col) * (p.k / LOAD) + k / LOAD);
}

fn emit(pixel: u32, col: u32, sum: vec4f) {
    put(p.first_line * p.out_width + pixel, batch * p.n + col, p.n - col, sum);
}

{% set GATHERS = true %}
{% include "gemm/matrix.wgsl" if MATRIX else "gemm/portable.wgsl" %}
