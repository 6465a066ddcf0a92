{# Declares a tensor together with a function that moves its elements as f32, whatever type it has in memory.

   With `wide`, four elements move at once, so indices and lengths must be multiples of 4. Without it, they move
   one by one, and only the first `n` of the four are touched. A wide input also has NAME_vector(index), indexed
   in whole loads, which spares a hot loop the division. An i8 input must be wide. Import this file "with context". #}

{# fn NAME1(i) -> f32 #}
{% macro input1(name) %}
{% if type[name] == "bf16" %}
var<storage, read> {{ name }}: array<u32>;
fn {{ name }}1(i: u32) -> f32 { return bitcast<f32>(({{ name }}[i / 2u] >> (16u * (i % 2u))) << 16u); }
{% else %}
var<storage, read> {{ name }}: array<{{ type[name] }}>;
fn {{ name }}1(i: u32) -> f32 { return f32({{ name }}[i]); }
{% endif %}
{% endmacro %}

{# fn NAME4(i, n) -> vec4f, with zeros past the first n. With `halves`, NAME_vector leaves a wide f16 input as it is:
   converting a value waits for its load. #}
{% macro input4(name, wide=true, halves=false) %}
{% if not wide %}
{{ input1(name) }}
fn {{ name }}4(i: u32, n: u32) -> vec4f {
    var four = vec4f({{ name }}1(i), 0.0, 0.0, 0.0);
    if n > 1u { four.y = {{ name }}1(i + 1u); }
    if n > 2u { four.z = {{ name }}1(i + 2u); }
    if n > 3u { four.w = {{ name }}1(i + 3u); }
    return four;
}
{% elif type[name] == "bf16" %}
var<storage, read> {{ name }}: array<vec2u>;
fn {{ name }}_vector(index: u32) -> vec4f {
    let pairs = {{ name }}[index];
    return bitcast<vec4f>(vec4u(pairs.x << 16u, pairs.x & 0xffff0000u, pairs.y << 16u, pairs.y & 0xffff0000u));
}
{% elif type[name] == "i8" %}
var<storage, read> {{ name }}: array<i32>;
fn {{ name }}_vector(index: u32) -> vec4f { return vec4f((vec4i({{ name }}[index]) << vec4u(24u, 16u, 8u, 0u)) >> vec4u(24u)); }
{% else %}
var<storage, read> {{ name }}: array<vec4<{{ type[name] }}>>;
{% set Vector = "vec4<f16>" if halves else "vec4f" %}
fn {{ name }}_vector(index: u32) -> {{ Vector }} { return {{ Vector }}({{ name }}[index]); }
{% endif %}
{% if wide %}
fn {{ name }}4(i: u32, n: u32) -> vec4f { return vec4f({{ name }}_vector(i / 4u)); }
{% endif %}
{% endmacro %}

{# fn NAME8(i, n) -> vec4u: eight f16 as they lie in memory, for the matrix units. Here `wide` means multiples of 8. #}
{% macro input8(name, wide=true) %}
{% if type[name] == "i8" %}
var<storage, read> {{ name }}: array<vec2u>;
fn {{ name }}_vector(index: u32) -> vec4u { return widen({{ name }}[index]); }
{% elif wide %}
var<storage, read> {{ name }}: array<vec4u>;
fn {{ name }}_vector(index: u32) -> vec4u { return {{ name }}[index]; }
fn {{ name }}8(i: u32, n: u32) -> vec4u { return {{ name }}[i / 8u]; }
{% else %}
var<storage, read> {{ name }}: array<u32>;
fn {{ name }}8(i: u32, n: u32) -> vec4u {
    var eight = vec4u();
    for (var e = 0u; e < min(n, 8u); e++) {
        eight[e / 2u] |= extractBits({{ name }}[(i + e) / 2u], 16u * ((i + e) % 2u), 16u) << (16u * (e % 2u));
    }
    return eight;
}
{% endif %}
{% endmacro %}

{# fn NAME_vector(index) -> vec4u: `count` bytes, 8 or 16, as they lie in memory. #}
{% macro input_bytes(name, count) %}
var<storage, read> {{ name }}: array<vec{{ count // 4 }}u>;
fn {{ name }}_vector(index: u32) -> vec4u { return vec4u({{ name }}[index]{{ ", 0u, 0u" if count == 8 }}); }
{% endmacro %}

{# fn put_NAME4(i, n, value) #}
{% macro output4(name, wide=true) %}
{% set T = type[name] %}
var<storage, read_write> {{ name }}: array<{{ "vec4<%s>" % T if wide else T }}>;
fn put_{{ name }}4(i: u32, n: u32, value: vec4f) {
    let four = vec4<{{ T }}>(value);
{% if wide %}
    {{ name }}[i / 4u] = four;
{% else %}
    {{ name }}[i] = four.x;
    if n > 1u { {{ name }}[i + 1u] = four.y; }
    if n > 2u { {{ name }}[i + 2u] = four.z; }
    if n > 3u { {{ name }}[i + 3u] = four.w; }
{% endif %}
}
{% endmacro %}
