{# The products of the portable kernels, which work on 32-bit words: one f32, two f16 or four i8 along k.

   A staged vector has one word of each of four rows, and two of them give a block of 4 x 4 sums. For a kind of word:
     Block_KIND                            the sums, in the narrowest type that the product has
     staged_KIND(words) -> vec4u           the four rows' words, as `product` wants them
     product_KIND(block, a, b) -> Block    block[i][j] + sum_k a[i, k] * b[j, k]
     floats_KIND(block) -> mat4x4f #}

{% macro declare(kind) %}
{% if kind == "f32" %}
alias Block_f32 = mat4x4f;
fn staged_f32(words: vec4u) -> vec4u { return words; }
fn product_f32(block: Block_f32, a: vec4u, b: vec4u) -> Block_f32 {
    let x = bitcast<vec4f>(a);
    let y = bitcast<vec4f>(b);
    return Block_f32(block[0] + x.x * y, block[1] + x.y * y, block[2] + x.z * y, block[3] + x.w * y);
}
fn floats_f32(block: Block_f32) -> mat4x4f { return block; }

{% elif kind == "i8" %}
alias Block_i8 = array<vec4i, 4>;
fn staged_i8(words: vec4u) -> vec4u { return words; }
fn dots(a: u32, b: vec4u) -> vec4i {
    return vec4i(dot4I8Packed(a, b.x), dot4I8Packed(a, b.y), dot4I8Packed(a, b.z), dot4I8Packed(a, b.w));
}
fn product_i8(block: Block_i8, a: vec4u, b: vec4u) -> Block_i8 {
    return Block_i8(block[0] + dots(a.x, b), block[1] + dots(a.y, b), block[2] + dots(a.z, b), block[3] + dots(a.w, b));
}
fn floats_i8(block: Block_i8) -> mat4x4f { return mat4x4f(vec4f(block[0]), vec4f(block[1]), vec4f(block[2]), vec4f(block[3])); }

{% else %}
// Naga has no bitcast to f16. Drivers drop this pair of conversions.
fn halves(words: vec2u) -> vec4<f16> { return vec4<f16>(vec2<f16>(unpack2x16float(words.x)), vec2<f16>(unpack2x16float(words.y))); }
// A staged vector has the four rows at one k, then at the next.
fn staged_f16(words: vec4u) -> vec4u {
    return vec4u((words.xz & vec2u(0xffffu)) | (words.yw << vec2u(16u)), (words.xz >> vec2u(16u)) | (words.yw & vec2u(0xffff0000u)));
}
// A pair of rows meets a pair of columns straight and crossed, which NVIDIA does faster than one half against two.
alias Block_f16 = array<vec4<f16>, 4>;
fn add_outer(block: Block_f16, a: vec2u, b: vec2u) -> Block_f16 {
    let x = halves(a);
    let y = halves(b);
    let crossed = halves((b << vec2u(16u)) | (b >> vec2u(16u)));
    return Block_f16(fma(x.xyxy, y, block[0]), fma(x.xyxy, crossed, block[1]), fma(x.zwzw, y, block[2]), fma(x.zwzw, crossed, block[3]));
}
fn product_f16(block: Block_f16, a: vec4u, b: vec4u) -> Block_f16 { return add_outer(add_outer(block, a.xy, b.xy), a.zw, b.zw); }
fn floats_f16(block: Block_f16) -> mat4x4f {
    let b = mat4x4f(vec4f(block[0]), vec4f(block[1]), vec4f(block[2]), vec4f(block[3]));
    return mat4x4f(b[0].x, b[1].x, b[0].z, b[1].z, b[1].y, b[0].y, b[1].w, b[0].w, b[2].x, b[3].x, b[2].z, b[3].z, b[3].y, b[2].y, b[3].w, b[2].w);
}
{% endif %}
{% endmacro %}
