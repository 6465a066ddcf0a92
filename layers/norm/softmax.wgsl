// Softmax of each row, for attention with a head too wide for the flash kernels.
//
// Contract  y[i] = exp(x[i] - max x[i]) / sum exp(x[i] - max x[i]), in f32.
// Layout    x, y: [rows, WIDTH].
// Tile      See rows.wgsl. A row is too long for registers, so it is read three times. Grid: ceil(rows / ROWS).
{% import "common/access.wgsl" as access with context %}
{% include "norm/rows.wgsl" %}

struct Params { rows: u32 }
var<uniform> p: Params;
{{ access.input4("x", WIDTH % 4 == 0) }}
{{ access.output4("y", WIDTH % 4 == 0) }}

const LOWEST = vec4f(-1e30);
fn scores(start: u32, c: u32) -> vec4f { return select(LOWEST, x4(start + c, WIDTH - c), within(c)); }

@compute @workgroup_size(TEAM * ROWS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) t: u32) {
    let live = group.x * ROWS + t / TEAM < p.rows;
    let start = min(group.x * ROWS + t / TEAM, p.rows - 1u) * WIDTH;
    var highest = LOWEST;
    for (var c = channel_of(t, 0u); c < WIDTH; c += 4u * TEAM) { highest = max(highest, scores(start, c)); }
    let top = row_max(t, highest);
    var sum = vec4f();
    for (var c = channel_of(t, 0u); c < WIDTH; c += 4u * TEAM) {
        sum += select(vec4f(), exp(scores(start, c) - top), within(c));  // a masked row is as low as its padding
    }
    let total = row_sum(t, sum);
    for (var c = channel_of(t, 0u); live && c < WIDTH; c += 4u * TEAM) {
        put_y4(start + c, WIDTH - c, exp(scores(start, c) - top) / total);
    }
}
