// Joins the results of attention over separate splits of keys.
//
// Contract  o[r] = sum_s 2^row_sums[s, r] * parts[s, r] / sum_s 2^row_sums[s, r]
// Layout    parts: [splits, rows, D]. row_sums: [splits, rows]. o: [rows, D]. A row is one head of one query.
// Tile      An invocation takes 4 channels. Grid: ceil(rows * ceil(D / 4) / 256).
// Defines   D.
{% import "common/access.wgsl" as access with context %}
const D = {{ D }}u;
const QUADS = (D + 3u) / 4u;

struct Params { rows: u32, splits: u32 }
var<uniform> p: Params;
var<storage, read> row_sums: array<f32>;
{{ access.input4("parts", D % 4 == 0) }}
{{ access.output4("o", D % 4 == 0) }}

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let row = id.x / QUADS;
    let channel = id.x % QUADS * 4u;
    if row >= p.rows { return; }
    var top = row_sums[row];
    for (var s = 1u; s < p.splits; s++) { top = max(top, row_sums[s * p.rows + row]); }
    var total = 0.0;
    var sum = vec4f();
    for (var s = 0u; s < p.splits; s++) {
        let weight = exp2(row_sums[s * p.rows + row] - top);
        total += weight;
        sum += weight * parts4((s * p.rows + row) * D + channel, D - channel);
    }
    put_o4(row * D + channel, D - channel, sum / total);
}
