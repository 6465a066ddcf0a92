// What the row-wise kernels share: TEAM invocations take one row, four channels each at a time, and a workgroup
// takes ROWS rows. Invocations past the last row repeat it without writing, so that all of them reach each barrier.
const TEAM = {{ TEAM }}u;
const ROWS = {{ ROWS }}u;
const WIDTH = {{ WIDTH }}u;
{% if BLOCK is defined %}
// A row that will be rotated is dealt out in blocks: see quantize/hadamard.wgsl.
const BLOCK = {{ BLOCK }}u;
const SHARERS = BLOCK / 16u;
{{ constants({"OWN_BLOCKS": OWN_BLOCKS, "EACH": 4 * OWN_BLOCKS}, unroll=not cpu) }}
fn channel_of(t: u32, n: u32) -> u32 { return (n / 4u * TEAM + t % TEAM) / SHARERS * BLOCK + (n % 4u * SHARERS + t % SHARERS) * 4u; }
{% else %}
const EACH = (WIDTH + 4u * TEAM - 1u) / (4u * TEAM);
fn channel_of(t: u32, n: u32) -> u32 { return (n * TEAM + t % TEAM) * 4u; }
{% endif %}

var<workgroup> partial: array<f32, TEAM * ROWS>;

// A constant where the team divides the row, so that no branch keeps the loads apart.
fn in_row(channel: u32) -> bool { return WIDTH == 4u * EACH * TEAM || channel < WIDTH; }
fn within(channel: u32) -> vec4<bool> { return channel + vec4u(0u, 1u, 2u, 3u) < vec4u(WIDTH); }

{% for name, combine in [("sum", "%s + %s"), ("max", "max(%s, %s)")] %}
fn row_{{ name }}(t: u32, four: vec4f) -> f32 {
    let pair = {{ combine % ("four.xy", "four.zw") }};
    partial[t] = {{ combine % ("pair.x", "pair.y") }};
    workgroupBarrier();
    var whole = partial[t / TEAM * TEAM];
    for (var n = 1u; n < TEAM; n++) { whole = {{ combine % ("whole", "partial[t / TEAM * TEAM + n]") }}; }
    workgroupBarrier();
    return whole;
}
{% endfor %}
