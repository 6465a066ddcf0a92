// Where the attention kernels leave their result. With several splits of keys, each split's result is set aside
// with the log2 of its softmax denominator, and attention/merge.wgsl joins them.
{% import "common/access.wgsl" as access with context %}
{% if not (FLUSHES is defined and FLUSHES) %}{# row_results.wgsl then declares `o` #}
{{ access.output4("o", D % 4 == 0) }}
fn put_result(slot: u32, channel: u32, value: vec4f) { put_o4(slot * D + channel, D - channel, value); }
{% endif %}
{% if type.row_sums %}
var<storage, read_write> row_sums: array<f32>;
{% endif %}

fn slot(split: u32, query: u32, head: u32) -> u32 { return ((p.first_split + split) * p.queries + query) * p.heads + head; }
fn put_row_sum(slot: u32, log_sum: f32) { {{ "row_sums[slot] = log_sum;" if type.row_sums }} }
