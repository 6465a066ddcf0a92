// How attention/rows.wgsl reads its operands, in f16 or in 8 bits. A job is eight channels of a key and of a value.
{% import "common/access.wgsl" as access with context %}
{{ access.input_bytes("q", matrix.vector_bytes) if BYTES else access.input8("q") }}
fn load_q(query: u32, vector: u32) -> vec4u { return q_vector((query * p.heads + head) * K_VECTORS + vector); }

// Integer sums start at the bits of 1.5 * 2^23, so that as floats they are that much more than the sum.
fn raw_scores(n: u32) -> vec4f { return bitcast<vec4f>(scores[line + part * QUADS + n]){{ " - 12582912.0" if BYTES }}; }
fn no_scores() -> Score { return Score({{ "0x4B400000i" if BYTES }}); }

{% if type.q_scales %}
const MARGIN = 4.0;  // P starts this far below 1, in log2 units, which makes rescaling rarer and costs a little precision
  {% for name in "qkv" %}
var<storage, read> {{ name }}_scales: array<f32>;
  {% endfor %}
var<workgroup> key_scales: array<vec4f, 2u * KEYS>;  // of eight steps in turn
var<workgroup> largest: atomic<u32>;
var<private> value_unit: f32;

var<storage, read> k: array<vec2u>;
var<storage, read> v: array<vec2u>;

struct Eight { bytes: vec2u, scale: f32 }
fn load_key(at: u32) -> Eight { return Eight(k[at], k_scales[at / V_VECTORS]); }
fn load_value(at: u32) -> Eight { return Eight(v[at], v_scales[at / V_VECTORS]); }
fn query_scale(query: u32) -> f32 { return q_scales[query * p.heads + head]; }
fn own_scores(step: u32, n: u32) -> vec4f { return raw_scores(n) * key_scales[step % 8u * (KEYS / 4u) + part * QUADS + n]; }

fn stage_key(at: u32, piece: u32, job: Eight, step: u32, key: u32) {
  {% if BYTES and matrix.vector_bytes == 16 %}
    staged[at + piece / 2u][piece % 2u * 2u] = job.bytes.x;
    staged[at + piece / 2u][piece % 2u * 2u + 1u] = job.bytes.y;
  {% else %}
    staged[at + piece] = {{ "job.bytes.xyxy" if BYTES else "widen(job.bytes)" }};
  {% endif %}
    key_scales[step % 8u * (KEYS / 4u) + key / 4u][key % 4u] = job.scale;
}

// A byte b + 128 under the exponent of 8 is the f16 9 + b / 128. Each four channels come out in the order 0, 2, 1, 3.
fn as_halves(job: Eight) -> vec4u {
    let pairs = ((job.bytes.xxyy >> vec4u(0u, 8u, 0u, 8u)) & vec4u(0x00ff00ffu)) ^ vec4u(0x48804880u);
    let scale = f16(job.scale * value_unit);
    let low = (bitcast<vec4<f16>>(pairs.xy) - 9.0) * scale;
    let high = (bitcast<vec4<f16>>(pairs.zw) - 9.0) * scale;
    return vec4u(bitcast<vec2u>(low), bitcast<vec2u>(high));
}
fn in_order(channels: vec4f) -> vec4f { return channels.xzyw; }

// Has values staged as shares of the split's largest, so that their sums are no larger than those of P. Returns it.
fn normalize_values(start: u32, end: u32) -> f32 {
    if t == 0u { atomicStore(&largest, 0u); }
    var most = 0u;
    for (var key = start + t; key < end; key += 4u * THREADS) {
        for (var n = 0u; n < 4u; n++) { most = max(most, bitcast<u32>(v_scales[min(key + n * THREADS, end - 1u) * p.heads + head])); }
    }
    workgroupBarrier();
    atomicMax(&largest, subgroupMax(most));
    workgroupBarrier();
    value_unit = 1.0 / bitcast<f32>(atomicLoad(&largest));
    return 128.0 / value_unit;
}
{% else %}
const MARGIN = 0.0;
var<storage, read> k: array<vec4u>;
var<storage, read> v: array<vec4u>;
alias Eight = vec4u;
fn load_key(at: u32) -> Eight { return k[at]; }
fn load_value(at: u32) -> Eight { return v[at]; }
fn query_scale(query: u32) -> f32 { return 1.0; }
fn own_scores(step: u32, n: u32) -> vec4f { return raw_scores(n); }
fn stage_key(at: u32, piece: u32, job: Eight, step: u32, key: u32) { staged[at + piece] = job; }
fn as_halves(job: Eight) -> vec4u { return job; }
fn in_order(channels: vec4f) -> vec4f { return channels; }
fn normalize_values(start: u32, end: u32) -> f32 { return 1.0; }
{% endif %}
