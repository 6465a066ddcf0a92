// How attention/portable.wgsl reads its operands, and turns them into words. A load is converted only when it is
// staged, since converting a value waits for it.
{% import "common/access.wgsl" as access with context %}
{% set HALVES = D % 4 == 0 and type.q == type.k == type.v == "f16" %}
{% set BYTES = tile.score_word == "i8" %}
alias Loaded = {{ "vec4u" if BYTES else "vec4<f16>" if HALVES else "vec4f" }};
fn words_of(loaded: Loaded) -> vec4u { return {{ "loaded" if BYTES else "bitcast<vec4u>(vec4f(loaded))" }}; }
{% for name in ("qk" if type.q_scales else "qkv") %}
{{ access.input_bytes(name, 16) if BYTES else access.input4(name, D % 4 == 0, HALVES) }}
fn load_{{ name }}(token: u32, channel: u32) -> Loaded {
  {% if D % 4 == 0 %}
    return {{ name }}_vector((token * p.heads + head) * (D / (4u * QK_EACH)) + channel / (4u * QK_EACH));
  {% else %}
    return {{ name }}4((token * p.heads + head) * D + channel, D - channel);
  {% endif %}
}
{% endfor %}

{% if type.q_scales %}
var<storage, read> v: array<u32>;
  {% for name in "qkv" %}
var<storage, read> {{ name }}_scales: array<f32>;
  {% endfor %}
fn four_from(first: u32, count: u32) -> vec4u { return min(first + vec4u(0u, 1u, 2u, 3u), vec4u(count - 1u)) * p.heads + head; }
fn query_scales(first: u32) -> vec4f {
    let at = four_from(first, p.queries);
    return vec4f(q_scales[at.x], q_scales[at.y], q_scales[at.z], q_scales[at.w]);
}
fn key_scales(first: u32) -> vec4f {
    let at = four_from(first, end);
    return vec4f(k_scales[at.x], k_scales[at.y], k_scales[at.z], k_scales[at.w]);
}
struct Value { bytes: u32, scale: f32 }
fn load_v(token: u32, channel: u32) -> Value { return Value(v[(token * p.heads + head) * (D / 4u) + channel / 4u], v_scales[token * p.heads + head]); }
fn floats_of(value: Value) -> vec4f { return vec4f(unpack4xI8(value.bytes)) * value.scale; }
{% else %}
fn query_scales(first: u32) -> vec4f { return vec4f(1.0); }
fn key_scales(first: u32) -> vec4f { return vec4f(1.0); }
alias Value = Loaded;
fn floats_of(value: Value) -> vec4f { return vec4f(value); }
{% endif %}

// Four channels of the V_EACH keys of one word.
alias Values = array<Value, V_EACH>;
fn load_values(key: u32, channel: u32) -> Values {
    var values: Values;
    for (var e = 0u; e < V_EACH; e++) { values[e] = load_v(min(key + e, end - 1u), channel); }
    return values;
}
fn staged_values(values: Values) -> vec4u {
    var floats: array<vec4f, V_EACH>;
    for (var e = 0u; e < V_EACH; e++) { floats[e] = floats_of(values[e]); }
    return staged_floats(floats);
}
fn staged_floats(f: array<vec4f, V_EACH>) -> vec4u {
{% if tile.value_word == "f16" %}
    return vec4u(pack2x16float(f[0].xy), pack2x16float(f[0].zw), pack2x16float(f[1].xy), pack2x16float(f[1].zw));
{% else %}
    return bitcast<vec4u>(f[0]);
{% endif %}
}
