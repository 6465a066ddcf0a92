// The convolution of conv2d.wgsl when each group has one input channel.
//
// Layout    weight: [taps_y, taps_x, groups * cols], with the last axis padded by zeros to a multiple of 4.
// Tile      An invocation takes four output channels for RUN neighbouring pixels of a line, and loads each input
//           pixel that their taps share only once. Grid: ceil(lines * ceil(out_width / RUN) * ceil(channels / 4) / 128).
// Defines   RUN; TAPS, STRIDE and DILATION along a line; WIDE_IN, if cols is 1 and groups a multiple of 4.
{% import "common/access.wgsl" as access with context %}
{% include "conv/conv2d.wgsl" %}
{{ access.input4("x", WIDE_IN) }}
{{ access.input4("weight") }}
const RUN = {{ RUN }}u;

// The inputs of four output channels.
fn sample(line: u32, row: u32, column: u32, channel: u32) -> vec4f {
    var four = vec4f();
    if column < p.width {
{% if WIDE_IN %}
        four = x4(pixel_at(line, row, column) + channel, 4u);
{% else %}
        let at = pixel_at(line, row, column) + min((channel + vec4u(0u, 1u, 2u, 3u)) / p.n, vec4u(p.groups - 1u));
        four = vec4f(x1(at.x), x1(at.y), x1(at.z), x1(at.w));
{% endif %}
    }
    return four;
}

@compute @workgroup_size(128)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let quads = (p.groups * p.n + 3u) / 4u;
    let runs = (p.out_width + RUN - 1u) / RUN;
    if id.x >= p.lines * runs * quads { return; }
    let channel = id.x % quads * 4u;
    let first = id.x / quads % runs * RUN;
    let line = p.first_line + id.x / quads / runs;
{% for n in range(RUN) %}
    var sum{{ n }} = vec4f();
{% endfor %}

    for (var i = 0u; i < p.taps_y; i++) {
        let row = row_under(line, i);
        if row >= p.height { continue; }
{% set loaded = [] %}
{% for j in range(TAPS) %}
        let w{{ j }} = weight_vector((i * {{ TAPS }}u + {{ j }}u) * quads + channel / 4u);
  {% for n in range(RUN) %}
    {% set offset = n * STRIDE + j * DILATION %}
    {% if offset not in loaded %}
      {% set _ = loaded.append(offset) %}
        let in{{ offset }} = sample(line, row, column_under(first, 0u) + {{ offset }}u, channel);
    {% endif %}
        sum{{ n }} += w{{ j }} * in{{ offset }};
  {% endfor %}
{% endfor %}
    }

{% for n in range(RUN) %}
    if first + {{ n }}u < p.out_width {
        put(line * p.out_width + first + {{ n }}u, channel, p.groups * p.n - channel, sum{{ n }});
    }
{% endfor %}
}
