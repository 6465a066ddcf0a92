// What every kernel on the matrix units starts with. One instruction is Sum[FM, FN] += Left[FM, FK] * Right[FK, FN],
// held by a subgroup of LANES invocations. Fragments move to and from arrays of vec4u; offsets count vectors.
enable f16;
enable subgroups;
enable chromium_experimental_subgroup_matrix;
{% if matrix.pin_lanes %}
enable subgroup_size_control;
{% endif %}
// Offsets depend on the subgroup's index, which is uniform within it; the compiler can only prove workgroup uniformity.
diagnostic(off, chromium.subgroup_matrix_uniformity);
diagnostic(off, subgroup_uniformity);

const FM = {{ matrix.m }}u;
const FN = {{ matrix.n }}u;
const FK = {{ matrix.k }}u;
const LANES = {{ matrix.lanes }}u;
alias Left = subgroup_matrix_left<{{ matrix.operand }}, FK, FM>;
alias Right = subgroup_matrix_right<{{ matrix.operand }}, FN, FK>;
alias Sum = subgroup_matrix_result<f32, FN, FM>;
{% if matrix.spread == 2 %}
fn as_floats(halves: vec2u) -> vec4u { return bitcast<vec4u>(vec4f(unpack2x16float(halves.x), unpack2x16float(halves.y))); }
{% endif %}
{% if matrix.byte_k %}
alias ByteLeft = subgroup_matrix_left<i8, {{ matrix.byte_k }}, FM>;
alias ByteRight = subgroup_matrix_right<i8, FN, {{ matrix.byte_k }}>;
alias ByteSum = subgroup_matrix_result<i32, FN, FM>;
{% endif %}

// Eight i8 as eight f16, each four in the order 0, 2, 1, 3. A byte b + 128 under the exponent of 1024 is the f16 1152 + b.
fn widen(bytes: vec2u) -> vec4u {
    let pairs = ((bytes.xxyy >> vec4u(0u, 8u, 0u, 8u)) & vec4u(0x00ff00ffu)) ^ vec4u(0x64806480u);
    let low = bitcast<vec4<f16>>(pairs.xy) - 1152.0;
    let high = bitcast<vec4<f16>>(pairs.zw) - 1152.0;
    return vec4u(bitcast<vec2u>(low), bitcast<vec2u>(high));
}
