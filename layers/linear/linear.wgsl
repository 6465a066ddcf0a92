// A linear layer, with what follows it fused in.
//
// Contract  y[i, j] = residual[i, j] + gate[j] * ACTIVATION(p.scale * sum_k x[i, k] * weight[j, k] + bias[j]).
//           bias, gate and residual are optional. With i8 operands, the sum is also times x_scales[i] * weight_scales[j].
// Layout    x: [m, k]. weight: [n, k]. y and residual: [m, stride]; these columns start at `first`, as they do in bias,
//           gate and weight_scales.
// Tile      See gemm/matrix.wgsl or gemm/portable.wgsl.
// Requires  Unless the tile's words are f32, x and weight both in f16 or both in i8.
// Defines   tile; MATRIX; BYTES, if the product takes i8 as it is; LOAD, the elements of one load; ACTIVATION (a function
//           of common/activations.wgsl, or none); WIDE_IN, if k is a multiple of LOAD; WIDE_OUT, if stride, first and n
//           are multiples of 4; WHOLE and PRELOADS, as in gemm/matrix.wgsl.
{% import "common/access.wgsl" as access with context %}
{% if MATRIX %}
{% include "common/matrix.wgsl" %}
{% endif %}

struct Params { m: u32, n: u32, k: u32, first: u32, stride: u32, scale: f32 }
var<uniform> p: Params;
{% set HALVES = WIDE_IN and type.x == type.weight == "f16" %}
const LOAD = {{ LOAD }}u;
alias Loaded = {{ "vec4u" if LOAD > 4 else "vec4<f16>" if HALVES else "vec4f" }};
{% for name, operand in [("x", "a"), ("weight", "b")] %}
{{ access.input_bytes(name, LOAD) if BYTES else access.input8(name, WIDE_IN) if LOAD == 8 else access.input4(name, WIDE_IN, HALVES) }}
fn load_{{ operand }}(row: u32, k: u32) -> Loaded {
  {% if WIDE_IN %}
    return {{ name }}_vector(row * (p.k / LOAD) + k / LOAD);
  {% else %}
    return {{ name }}{{ LOAD }}(row * p.k + k, p.k - k);
  {% endif %}
}
{% endfor %}
{% include "linear/factors.wgsl" %}
{% set ADDS = WHOLE and type.residual %}
{% if type.residual %}
{{ access.input4("residual", WIDE_OUT, type.residual == "f16") }}
{% endif %}
{% if ADDS %}
alias Addend = vec4<{{ "f16" if type.residual == "f16" else "f32" }}>;
var<private> addend: Addend;
fn addend_at(row: u32, col: u32) -> Addend { return residual_vector((row * p.stride + p.first + col) / 4u); }
{% endif %}
{{ access.output4("y", WIDE_OUT) }}
{% include "common/activations.wgsl" %}

fn emit(row: u32, col: u32, sum: vec4f) {
    let j = p.first + col;
    let n = p.n - col;
    let factors = factors_of(col);
    var value = p.scale * sum{{ " * (scale_of(row) * factors.weight_scales)" if type.x_scales }}{{ " + factors.bias" if type.bias }};
{% if ACTIVATION %}
    value = {{ ACTIVATION }}(value);
{% endif %}
{% if type.gate %}
    value *= factors.gate;
{% endif %}
{% if type.residual %}
    value += {{ "vec4f(addend)" if ADDS else "residual4(row * p.stride + j, n)" }};
{% endif %}
    put_y4(row * p.stride + j, n, value);
}

{% include "gemm/matrix.wgsl" if MATRIX else "gemm/portable.wgsl" %}
