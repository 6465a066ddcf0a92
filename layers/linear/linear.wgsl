// A linear layer, with what follows it fused in.
//
// Contract  y[i, j] = residual[i, j] + gate[j] * ACTIVATION(p.scale * sum_k x[i, k] * weight[j, k] + bias[j]).
//           bias, gate and residual are optional. With i8 operands, the sum is also times x_scales[i] * weight_scales[j].
// Layout    x: [rows, depth]. weight: [cols, depth]. y and residual: [rows, stride]; these columns start at `first`,
//           as they do in bias, gate and weight_scales.
// Tile      See gemm/matrix.wgsl or gemm/portable.wgsl.
// Requires  On the matrix units, x and weight in f16, or both in i8.
// Given     tile; MATRIX; BYTES, if they take i8 as it is; ACTIVATION (a function of common/activations.wgsl, or none);
//           WIDE_IN, if depth is a multiple of the load's width; WIDE_OUT, if stride, first and cols are multiples of 4.
{% import "common/access.wgsl" as access with context %}
{% if MATRIX %}
{% include "common/matrix.wgsl" %}
{% endif %}

struct Params { rows: u32, cols: u32, depth: u32, first: u32, stride: u32, scale: f32 }
var<uniform> p: Params;
{% set N, Loaded = (matrix.vector_bytes if BYTES else 8, "vec4u") if MATRIX else (4, "GemmFour") %}
{% set HALVES = WIDE_IN and type.x == type.weight == "f16" %}
{% for name in ["x", "weight"] %}
{{ access.input_bytes(name) if BYTES else access.input8(name, WIDE_IN) if MATRIX else access.input4(name, WIDE_IN, HALVES) }}
{% endfor %}
{% if type.x_scales %}
var<storage, read> x_scales: array<f32>;
{% endif %}
{% for name in ["weight_scales", "bias", "gate", "residual"] if type[name] %}
{{ access.input4(name, WIDE_OUT) }}
{% endfor %}
{{ access.output4("y", WIDE_OUT) }}
{% include "common/activations.wgsl" %}

{% if WIDE_IN %}
fn load_a(row: u32, k: u32) -> {{ Loaded }} { return x_vector(row * (p.depth / {{ N }}u) + k / {{ N }}u); }
fn load_b(col: u32, k: u32) -> {{ Loaded }} { return weight_vector(col * (p.depth / {{ N }}u) + k / {{ N }}u); }
{% else %}
fn load_a(row: u32, k: u32) -> {{ Loaded }} { return x{{ N }}(row * p.depth + k, p.depth - k); }
fn load_b(col: u32, k: u32) -> {{ Loaded }} { return weight{{ N }}(col * p.depth + k, p.depth - k); }
{% endif %}

fn emit(row: u32, col: u32, sum: vec4f) {
    let j = p.first + col;
    let n = p.cols - col;
    var value = p.scale * sum{{ " * (x_scales[row] * weight_scales4(j, n))" if type.x_scales }}{{ " + bias4(j, n)" if type.bias }};
{% if ACTIVATION %}
    value = {{ ACTIVATION }}(value);
{% endif %}
{% if type.gate %}
    value *= gate4(j, n);
{% endif %}
{% if type.residual %}
    value += residual4(row * p.stride + j, n);
{% endif %}
    put_y4(row * p.stride + j, n, value);
}

{% include "gemm/matrix.wgsl" if MATRIX else "gemm/portable.wgsl" %}
