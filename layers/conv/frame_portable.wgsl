// The causal 3D convolution of frame.wgsl as an implicit product, in core WGSL.
//
// Tile      See gemm/portable.wgsl: m counts pixels, n output channels, batches are phases, and k runs over frames,
//           taps and then channels.
{% import "common/access.wgsl" as access with context %}
{% include "conv/frame.wgsl" %}
{% set PACKED = tile.word == "f16" %}
{% set HALVES = [type.weight, type.x0, type.get("x1", "f16"), type.get("x2", "f16")] == ["f16"] * 4 %}
alias Loaded = {{ "vec4u" if PACKED else "vec4<f16>" if HALVES else "vec4f" }};
{% for t in range(FRAMES) %}
{{ access.input8("x%d" % t) if PACKED else access.input4("x%d" % t, true, HALVES) }}
{% endfor %}

fn pixel_of(row: u32) -> vec2u { return vec2u(row / p.out_width, row % p.out_width); }
fn frame_of(k: u32) -> u32 { return p.first_frame + k / p.inputs / (TAPS * TAPS); }
fn tap_of(k: u32) -> u32 { return k / p.inputs % (TAPS * TAPS); }

fn load_a(row: u32, k: u32) -> Loaded {
    let pixel = corner(pixel_of(row), batch) + vec2u(tap_of(k) / TAPS, tap_of(k) % TAPS);
    let at = ((pixel.x * p.width + pixel.y) * p.inputs + k % p.inputs) / (4u * EACH);
    let frame = select(FRAMES, frame_of(k), inside(pixel));
    var loaded = Loaded();
{% for t in range(FRAMES) %}
    if frame == {{ t }}u { loaded = x{{ t }}_vector(at); }
{% endfor %}
    return loaded;
}

fn weight_index(col: u32, k: u32) -> u32 {
    let first = k & ~(4u * EACH - 1u);  // a job's k share their frame and tap, and so their divisions
    let channel = (batch * FRAMES + frame_of(first)) * p.inputs + first % p.inputs + (k - first);
    return ((channel * TAPS * TAPS + tap_of(first)) * p.n + col) / 4u;
}
{% if PACKED %}
var<storage, read> weight: array<vec2u>;
fn load_b(col: u32, k: u32) -> Loaded { return vec4u(weight[weight_index(col, k)], weight[weight_index(col, k) + TAPS * TAPS * p.n / 4u]); }
{% else %}
{{ access.input4("weight", true, HALVES) }}
fn load_b(col: u32, k: u32) -> Loaded { return weight_vector(weight_index(col, k)); }
{% endif %}

fn emit(row: u32, col: u32, sum: vec4f) { put_pixel(pixel_of(row), batch, col, sum); }

{% set B_ALONG_N, GATHERS = true, true %}
{% include "gemm/portable.wgsl" %}
