// The convolution of conv2d.wgsl summed straight from storage, for groups too narrow to fill a product's tile.
//
// Layout    weight: [taps_y, taps_x, inputs, groups, cols], with inputs and cols padded by zeros to multiples of 4.
// Tile      An invocation takes four output channels of one group, for RUN neighbouring pixels of a line.
//           Grid: ceil(lines * ceil(out_width / RUN) * groups * ceil(cols / 4) / 128).
// Defines   RUN; WIDE_IN, if inputs is a multiple of 4.
{% import "common/access.wgsl" as access with context %}
{% include "conv/conv2d.wgsl" %}
{{ access.input4("x", WIDE_IN) }}
{{ access.input4("weight") }}
const RUN = {{ RUN }}u;

@compute @workgroup_size(128)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let group_quads = (p.n + 3u) / 4u;
    let quads = p.groups * group_quads;
    let runs = (p.out_width + RUN - 1u) / RUN;
    if id.x >= p.lines * runs * quads { return; }
    let quad = id.x % quads;
    let group = quad / group_quads;
    let first = id.x / quads % runs * RUN;
    let line = p.first_line + id.x / quads / runs;
{% for n in range(RUN) %}
    var sum{{ n }} = vec4f();
{% endfor %}

    for (var i = 0u; i < p.taps_y; i++) {
        let row = row_under(line, i);
        if row >= p.height { continue; }
        for (var j = 0u; j < p.taps_x; j++) {
            for (var k = 0u; k < p.inputs; k += 4u) {
                let at = ((i * p.taps_x + j) * ((p.inputs + 3u) & ~3u) + k) * quads + quad;
                let w = mat4x4f({% for n in range(4) %}weight_vector(at + {{ n }}u * quads), {% endfor %});
{% for n in range(RUN) %}
                {
                    // A column outside is loaded from the edge and dropped: a branch would keep the loads apart.
                    let column = column_under(first + {{ n }}u, j);
                    let pixel = pixel_at(line, row, min(column, p.width - 1u));
                    let four = select(vec4f(), x4(pixel + group * p.inputs + k, p.inputs - k), column < p.width);
                    sum{{ n }} = sum{{ n }} + w[0] * four.x + w[1] * four.y + w[2] * four.z + w[3] * four.w;
                }
{% endfor %}
            }
        }
    }

    let col = quad % group_quads * 4u;
{% for n in range(RUN) %}
    if first + {{ n }}u < p.out_width {
        put(line * p.out_width + first + {{ n }}u, group * p.n + col, p.n - col, sum{{ n }});
    }
{% endfor %}
}
