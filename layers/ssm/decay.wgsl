// exp(v). Near 0 it is a series: a slow head multiplies hundreds of these, and the bias of a driver's exp adds up.
fn decay_of(v: vec4f) -> vec4f {
    let series = 1.0 + v * (1.0 + v * (1.0 / 2.0 + v * (1.0 / 6.0 + v * (1.0 / 24.0))));
    return select(exp(v), series, abs(v) < vec4f(0.0625));
}

// log(1 + e) = 2 atanh(e / (2 + e)), as a series: a GPU's log is too coarse near 1 for the small steps of Mamba.
fn softplus(v: f32) -> f32 {
    let e = exp(-abs(v));
    let s = e / (2.0 + e);
    var series = 0.0;
{% for n in range(15, 0, -2) %}
    series = series * s * s + 2.0 / {{ n }}.0;
{% endfor %}
    return max(v, 0.0) + s * series;
}
