// Reduces the rows of an expression.
//
// Contract  y[part * p.pitch + row] = COMBINE over value(row * p.terms + j), for the p.span values of j in that part
//           and p.rows rows from p.first on.
// Tile      TEAM invocations share a row, four terms each at a time. Invocations past the last row repeat it without
//           writing, so that all reach the barriers. Grid: (ceil(rows / (64 / TEAM)), parts).
// Defines   TEAM, a power of two; and see expression.wgsl.
{% include "fused/expression.wgsl" %}
const TEAM = {{ TEAM }}u;
var<workgroup> partial: array<Four, 64>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) t: u32) {
    let row = p.first + min(id.x / TEAM, p.rows - 1u);
    let end = min(p.terms, (id.y + 1u) * p.span);
    var total = identity();
    for (var j = id.y * p.span + t % TEAM * 4u; j < end; j += 4u * TEAM) {
        total = combine(total, select(identity(), value(four_from(row * p.terms + j, end - j)), j + LANES < vec4u(end)));
    }
{% if TEAM > 1 %}
    for (var half = TEAM / 2u; half > 0u; half /= 2u) {
        if t % TEAM / half == 1u { partial[t] = total; }
        workgroupBarrier();
        if t % TEAM < half { total = combine(total, partial[t + half]); }
    }
{% endif %}
    total = combine(total, total.zwxy);
    if t % TEAM == 0u && id.x / TEAM < p.rows { put(vec4u(id.y * p.pitch + row), 1u, combine(total, total.yxwz)); }
}
