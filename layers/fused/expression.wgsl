// What the fused kernels share: an expression that port/ops/codegen.py wrote, and the tensor that takes the result.
//
// Contract  value(i) is the expression at four row-major indices, and put(i, n, v) stores the first n of v at theirs.
// Defines   FIELDS, the parameters; INPUTS, each tensor's name and whether it is read in vectors; KIND, f32 or i32;
//           VALUE and TARGET, two bodies; WIDE, if y is written in vectors; optionally COMBINE, of a and b.
{% include "fused/functions.wgsl" %}
alias Four = vec4<{{ KIND }}>;
const LANES = vec4u(0u, 1u, 2u, 3u);

struct Params { {% for name in FIELDS %}{{ name }}: u32, {% endfor %}}
var<uniform> p: Params;
{% for name, wide in INPUTS %}
var<storage, read> {{ name }}: array<{{ "vec4<%s>" % type[name] if wide else type[name] }}>;
{% endfor %}
var<storage, read_write> y: array<{{ "vec4<%s>" % type.y if WIDE else type.y }}>;

fn value(i: vec4u) -> Four {
    {{ VALUE }}
}

fn address(i: vec4u) -> vec4u {
    {{ TARGET }}
}

fn put(i: vec4u, n: u32, v: Four) {
    let at = address(i);
    let four = vec4<{{ type.y }}>(v);
{% if WIDE %}
    y[at.x / 4u] = four;
{% else %}
    y[at.x] = four.x;
    if n > 1u { y[at.y] = four.y; }
    if n > 2u { y[at.z] = four.z; }
    if n > 3u { y[at.w] = four.w; }
{% endif %}
}

// Four indices from `first` on. Those past the first n repeat the last, so that they too lie within every tensor.
fn four_from(first: u32, n: u32) -> vec4u { return first + min(LANES, vec4u(n - 1u)); }
{% if COMBINE is defined %}

fn combine(a: Four, b: Four) -> Four { return {{ COMBINE }}; }
fn identity() -> Four { return Four(bitcast<{{ KIND }}>(p.identity)); }
{% endif %}
