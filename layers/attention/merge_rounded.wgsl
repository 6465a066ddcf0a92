// Joins the splits of attention over 8-bit values, as merge.wgsl does, and rounds each token for the next product.
//
// Contract  scales[i] * y[i] = the joined row, rounded. Each head is already rotated, as its values were, so only the last
//           step of a block's rotation is left: the sum and the difference of its two heads.
// Layout    parts: [splits, rows, WIDTH]. row_sums: [splits, rows, WIDTH / 128]. See quantize/round.wgsl.
// Tile      See norm/rows.wgsl. Grid: ceil(rows / ROWS).
{% import "common/access.wgsl" as access with context %}
{% include "norm/rows.wgsl" %}
{% include "quantize/round.wgsl" %}
const HEADS = WIDTH / 128u;

struct Params { rows: u32, splits: u32 }
var<uniform> p: Params;
var<storage, read> row_sums: array<f32>;
{{ access.input4("parts") }}

// Two vectors of one head, from `channel` on and a quarter of a block apart.
fn joined(row: u32, channel: u32) -> mat2x4f {
    let head = min(channel / 128u, HEADS - 1u);
    var top = row_sums[row * HEADS + head];
    for (var s = 1u; s < p.splits; s++) { top = max(top, row_sums[(s * p.rows + row) * HEADS + head]); }
    var total = 0.0;
    var sums = mat2x4f();
    for (var s = 0u; s < p.splits; s++) {
        let weight = exp2(row_sums[(s * p.rows + row) * HEADS + head] - top);
        let at = ((s * p.rows + row) * HEADS + head) * 128u + channel % 128u;
        total += weight;
        sums += weight * mat2x4f(parts4(at, 4u), parts4(at + BLOCK / 4u, 4u));
    }
    return sums * select(0.0, sqrt(128.0) / total, in_row(channel));
}

@compute @workgroup_size(TEAM * ROWS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) t: u32) {
    let live = group.x * ROWS + t / TEAM < p.rows;
    let row = min(group.x * ROWS + t / TEAM, p.rows - 1u);
    clear_largest(t);
    var u: Row;
    for (var e = 0u; e < OWN_BLOCKS; e++) {
        let low = joined(row, channel_of(t, 4u * e));
        let high = joined(row, channel_of(t, 4u * e + 2u));
        var block = mat4x4f(low[0], low[1], high[0], high[1]);
        if BLOCK == 256u { block = mix_halves(block); }
        workgroupBarrier();
        give(t / SHARERS * BLOCK / 4u + t % SHARERS, SHARERS, block);
        workgroupBarrier();
        set_block(&u, e, take(4u * t, 1u));
    }
    put_rounded(t, row, live, &u);
}
