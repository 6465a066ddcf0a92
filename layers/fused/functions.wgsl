// The element-wise functions that WGSL lacks, or defines too loosely to match PyTorch at f32.
{% include "common/activations.wgsl" %}

// By the bits, since compilers drop tests such as x != x.
fn is_nan(v: vec4f) -> vec4<bool> { return (bitcast<vec4u>(v) & vec4u(0x7fffffffu)) > vec4u(0x7f800000u); }
fn is_negative(v: vec4f) -> vec4<bool> { return bitcast<vec4i>(v) < vec4i(); }
fn greater(a: vec4f, b: vec4f) -> vec4f { return select(select(max(a, b), a, is_nan(a)), b, is_nan(b)); }

// To the nearest, and ties to even. By the bits, since a driver's own conversion may round towards zero.
fn without_last_bits(v: vec4f, count: u32) -> vec4f {
    let bits = bitcast<vec4u>(v);
    let below = vec4u((1u << count) - 1u);
    let nearest = (bits + below / 2u + ((bits >> vec4u(count)) & vec4u(1u))) & ~below;
    return select(bitcast<vec4f>(nearest), v, is_nan(v));
}

// As a float with that many bits of fraction holds it, whose normal numbers reach from `least` to `most`.
fn shortened(v: vec4f, fraction: u32, least: f32, most: f32) -> vec4f {
    let spacing = least / f32(1u << fraction);
    let near = select(without_last_bits(v, 23u - fraction), round(v / spacing) * spacing, abs(v) < vec4f(least));
    let infinite = (bitcast<vec4u>(v) & vec4u(0x80000000u)) | vec4u(0x7f800000u);
    return select(select(near, bitcast<vec4f>(infinite), abs(near) > vec4f(most)), v, is_nan(v));
}

fn expm1(v: vec4f) -> vec4f {
    let series = v + v * v * (0.5 + v * (1.0 / 6.0 + v * (1.0 / 24.0 + v * (1.0 / 120.0 + v * (1.0 / 720.0 + v / 5040.0)))));
    return select(exp(v) - 1.0, series, abs(v) < vec4f(0.35));
}

// log(1 + v) = 2 atanh(v / (2 + v))
fn log1p(v: vec4f) -> vec4f {
    let s = v / (2.0 + v);
    let q = s * s;
    let series = 2.0 * s * (1.0 + q * (1.0 / 3.0 + q * (0.2 + q * (1.0 / 7.0 + q * (1.0 / 9.0 + q / 11.0)))));
    return select(log(1.0 + v), series, abs(v) < vec4f(0.4));
}

fn tanh_of(v: vec4f) -> vec4f {
    let e = expm1(2.0 * clamp(v, vec4f(-10.0), vec4f(10.0)));
    return select(e / (e + 2.0), v, is_nan(v));
}

// Its series near 0, and elsewhere Abramowitz and Stegun, 7.1.26.
fn erf(v: vec4f) -> vec4f {
    let q = v * v;
    let near = 1.1283791670955126 * v * (1.0 - q * (1.0 / 3.0 - q * (0.1 - q * (1.0 / 42.0 - q * (1.0 / 216.0 - q / 1320.0)))));
    let t = 1.0 / (1.0 + 0.3275911 * abs(v));
    let tail = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    return select(sign(v) * (1.0 - tail * exp(-q)), near, abs(v) < vec4f(0.5));
}

// sin(v + quarters * pi / 2). WGSL's own is good only to 2^-11, and only within one turn. Pi / 2 is taken off in
// parts that are short enough to multiply exactly; `min` keeps a compiler from adding them up first.
fn sine(v: vec4f, quarters: i32) -> vec4f {
    let n = round(v * 0.6366197723675814);
    var r = min(v - n * 1.5703125, vec4f(3e38));
    r = min(r - n * 4.8351287841796875e-4, vec4f(3e38));
    r = min(r - n * 3.1385570764541626e-7, vec4f(3e38));
    r -= n * 6.077100628276710e-11;
    let q = r * r;
    let odd = r + r * q * (-1.0 / 6.0 + q * (1.0 / 120.0 + q * (-1.0 / 5040.0 + q / 362880.0)));
    let even = 1.0 + q * (-0.5 + q * (1.0 / 24.0 + q * (-1.0 / 720.0 + q * (1.0 / 40320.0 - q / 3628800.0))));
    let quarter = vec4i(n) + quarters;
    let value = select(odd, even, (quarter & vec4i(1)) != vec4i());
    return select(value, -value, (quarter & vec4i(2)) != vec4i());
}

// atan2, by the series of atan on a tangent that is brought below tan(pi / 8).
fn angle_of(y: vec4f, x: vec4f) -> vec4f {
    const PI = 3.141592653589793;
    let larger = max(abs(x), abs(y));
    let ratio = select(min(abs(x), abs(y)) / larger, vec4f(), larger == vec4f());
    let far = ratio > vec4f(0.41421356);
    let t = select(ratio, (ratio - 1.0) / (ratio + 1.0), far);
    let q = t * t;
    let tail = 1.0 / 9.0 - q * (1.0 / 11.0 - q * (1.0 / 13.0 - q / 15.0));
    var angle = t - t * q * (1.0 / 3.0 - q * (0.2 - q * (1.0 / 7.0 - q * tail))) + select(vec4f(), vec4f(PI / 4.0), far);
    angle = select(angle, PI / 2.0 - angle, abs(y) > abs(x));
    angle = select(angle, PI - angle, is_negative(x));
    return select(select(angle, -angle, is_negative(y)), x + y, is_nan(x) | is_nan(y));
}

// With the sign of a. A GPU's quotient may be off in its last bit, which would leave a whole b over or under.
fn remainder_of(a: vec4f, b: vec4f) -> vec4f {
    let rest = fma(-trunc(abs(a / b)), abs(b), abs(a));
    return sign(a) * (rest + select(vec4f(), abs(b), rest < vec4f()) - select(vec4f(), abs(b), rest >= abs(b)));
}

// WGSL's pow leaves out a <= 0.
fn power(a: vec4f, b: vec4f) -> vec4f {
    let size = exp2(b * log2(select(a, abs(a), b == floor(b))));
    let odd = fract(0.5 * b) == vec4f(0.5);
    return select(select(size, -size, odd & (a < vec4f())), vec4f(1.0), (b == vec4f()) | (a == vec4f(1.0)));
}

fn whole_power(a: vec4i, b: vec4i) -> vec4i {
    var result = vec4i(1);
    var square = a;
    for (var bit = 0u; bit < 5u; bit++) {
        result *= select(vec4i(1), square, ((b >> vec4u(bit)) & vec4i(1)) != vec4i());
        square *= square;
    }
    return select(result, vec4i(), (b < vec4i()) & (abs(a) != vec4i(1)));
}
