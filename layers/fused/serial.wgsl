// Walks down the columns of an expression, term by term, so that its sums have one order on every run.
//
// Contract  With v[j] = value(j * p.width + column), for j from p.start to p.stop and columns from p.first to p.end:
//             reduce       y[part, column] = COMBINE over the p.span values of v in that part
//             scan         y[j, column] = COMBINE(y[j - 1, column], v[j])
//             accumulate   y[j, column] = COMBINE(y[j, column], v[j]), where several j may share an address
// Tile      An invocation takes four columns. Grid: (ceil(columns / 256), parts).
// Defines   JOB; and see expression.wgsl.
{% include "fused/expression.wgsl" %}

fn held(i: vec4u) -> Four {
    let at = address(i);
    return Four(vec4(y[at.x], y[at.y], y[at.z], y[at.w]));
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let column = p.first + 4u * id.x;
    if column >= p.end { return; }
    let n = p.end - column;
    let start = p.start + id.y * p.span;
    var total = identity();
{% if JOB == "scan" %}
    if start > 0u { total = held(four_from((start - 1u) * p.width + column, n)); }
{% endif %}
    for (var j = start; j < min(p.stop, start + p.span); j++) {
        let i = four_from(j * p.width + column, n);
        total = combine({{ "held(i)" if JOB == "accumulate" else "total" }}, value(i));
{% if JOB != "reduce" %}
        put(i, n, total);
{% endif %}
    }
{% if JOB == "reduce" %}
    put(four_from(id.y * p.width + column, n), n, total);
{% endif %}
}
