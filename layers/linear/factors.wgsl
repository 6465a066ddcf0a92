// What linear.wgsl applies to a row's or to four columns' sums: scale_of(row) and factors_of(col). With PRELOADS, a tile
// brings its own to workgroup memory along with its first operands, and so does not wait for them at its end.
{% import "common/access.wgsl" as access with context %}
{% for name in FACTORS %}
{{ access.input4(name, WIDE_OUT) }}
{% endfor %}
struct Factors { {{ FACTORS | join(": vec4f, ") or "none" }}: vec4f }

fn load_factors(col: u32) -> Factors {
    var factors: Factors;
{% for name in FACTORS %}
    factors.{{ name }} = {{ name }}4(p.first + col, p.n - col);
{% endfor %}
    return factors;
}
{% if type.x_scales %}
var<storage, read> x_scales: array<f32>;
{% endif %}
fn load_scale(row: u32) -> f32 { return {{ "x_scales[row]" if type.x_scales else "1.0" }}; }

{% if PRELOADS %}
var<private> first_output: vec2u;
var<workgroup> own_factors: array<Factors, BN / 4u>;
var<workgroup> own_scales: array<f32, BM>;

fn preload(corner: vec2u, t: u32) {
    let factors = load_factors(corner.y + 4u * min(t, BN / 4u - 1u));
    let scale = load_scale(corner.x + min(t, BM - 1u));
    first_output = corner;
    if t < BN / 4u { own_factors[t] = factors; }
    if t < BM { own_scales[t] = scale; }
}
fn factors_of(col: u32) -> Factors { return own_factors[(col - first_output.y) / 4u]; }
fn scale_of(row: u32) -> f32 { return own_scales[row - first_output.x]; }
{% else %}
fn factors_of(col: u32) -> Factors { return load_factors(col); }
fn scale_of(row: u32) -> f32 { return load_scale(row); }
{% endif %}
