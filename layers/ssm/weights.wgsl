// How much each token of a chunk gives to each later one and to the state, for the scan on the matrix units.
//
// Contract  With delta = softplus(dt + bias), and decay(t, u) the product of exp(delta * a) over the tokens in (u, t],
//             unit * weights[t, u] = c[t] . b[u] * decay(t, u) for u <= t, and 0 above the diagonal;
//             factors[t] = (delta * unit, delta * decay(last, t) * b's unit, decay(t, -1) * c's unit, decay(last, -1)).
// Layout    b, c, units: from operands.wgsl. dt: a view [sequences, tokens, heads]. bias (optional), a: [heads].
//           factors: [sequences, heads, chunks, CHUNK]. weights: [sequences, heads, chunks] lower triangles of halves.
// Tile      A workgroup finds c . b for one chunk, and serves HEADS heads of its group with it, AT_ONCE at a time.
//           Grid: (chunks, groups * ceil(heads of a group / HEADS), sequences).
// Defines   tile; STATES.
{% import "common/fragments.wgsl" as fragments with context %}
{% import "ssm/view.wgsl" as view %}
{% include "common/matrix.wgsl" %}
{% include "ssm/halves.wgsl" %}
{% include "ssm/decay.wgsl" %}
const HEADS = {{ tile.heads }}u;
const AT_ONCE = {{ tile.at_once }}u;
const EACH = (32u * TRIANGLE + THREADS - 1u) / THREADS;
const LOG2_E = 1.4426950408889634;

struct Params { {{ view.fields("dt") }} tokens: u32, chunks: u32, heads: u32, groups: u32, group_heads: u32 }
var<uniform> p: Params;
var<storage, read> b: array<vec4u>;
var<storage, read> c: array<vec4u>;
var<storage, read> units: array<vec2f>;
var<storage, read> dt: array<f32>;
{% if type.bias %}
var<storage, read> bias: array<f32>;
{% endif %}
var<storage, read> a: array<f32>;
var<storage, read_write> weights: array<vec4u>;
var<storage, read_write> factors: array<vec4f>;

// First the products c . b, in f32; then each head's running sums of delta * a, and its delta, two and four tokens a vector.
const SUMS_PITCH = CHUNK * 3u / 4u + 1u;
var<workgroup> staged: array<vec4u, max(64u * TRIANGLE, AT_ONCE * SUMS_PITCH)>;
var<workgroup> tops: array<f32, SUBGROUPS>;

// A logarithm of decay as a multiple of 2^-8, whose sums are exact, and a small rest. In one f32, the difference of two
// sums would lose the precision that neighbouring tokens need.
fn two_parts(logarithm: f32) -> vec2f {
    let bounded = max(logarithm, -200.0);
    let coarse = round(256.0 * bounded) / 256.0;
    return vec2f(coarse, bounded - coarse);
}

fn sums2(head: u32, pair: u32) -> vec4f { return bitcast<vec4f>(staged[head * SUMS_PITCH + pair]); }
fn sum_at(head: u32, token: u32) -> vec2f { return select(sums2(head, token / 2u).xy, sums2(head, token / 2u).zw, token % 2u == 1u); }

fn decays4(head: u32, until: vec2f, first: u32) -> vec4f {
    let one = until.xyxy - sums2(head, first / 2u);
    let other = until.xyxy - sums2(head, first / 2u + 1u);
    // Above the diagonal the exponent is huge, and must not turn a product's zero into NaN.
    return exp2(min(LOG2_E * (vec4f(one.xz, other.xz) + vec4f(one.yw, other.yw)), vec4f(127.0)));
}

fn step_at(id: vec3u, token: u32, head: u32) -> f32 {
    let at = id.x * CHUNK + token;
    let step = softplus(dt[{{ view.row("dt", "id.z", "min(at, p.tokens - 1u)") }} + head]{{ " + bias[head]" if type.bias }});
    return select(0.0, step, at < p.tokens);
}

// The row and first column of an item: eight neighbours in a block of the triangle.
fn place_of(item: u32) -> vec2u {
    var block = vec2u(0u, item / 32u);
    for (var n = 1u; n < CHUNK / 16u; n++) {
        if block.y > block.x { block = vec2u(block.x + 1u, block.y - block.x - 1u); }
    }
    return 16u * block + vec2u(item % 32u / 2u, item % 2u * 8u);
}

{{ fragments.entry() }} {
    let t = subgroup * LANES + lane;
    let batches = (p.group_heads + HEADS - 1u) / HEADS;
    let matrix = (group.z * p.groups + group.y / batches) * p.chunks + group.x;
    let first_head = group.y / batches * p.group_heads + group.y % batches * HEADS;
    let served = min(HEADS, p.group_heads - group.y % batches * HEADS);

    let operand_units = units[matrix];

    let own_row = subgroup * F;
    for (var column = 0u; column < own_row / 16u * 16u + 16u; column += F) {
        var sum = Sum();
        // The units round toward zero, so the small products come first, while the sum is small too.
{% for pairs in [[(32, 0), (0, 32)], [(0, 0)]] %}
        for (var state = 0u; state < STATES; state += F) {
  {% for left, right in pairs %}
            sum = subgroupMatrixMultiplyAccumulate(
                subgroupMatrixLoad<Left, row_major>(&c, matrix * OPERAND + in_matrix(own_row, state, STATES) + {{ left }}u, 2u),
                subgroupMatrixLoad<Right, row_major>(&b, matrix * OPERAND + in_matrix(state, column, CHUNK) + {{ right }}u, 2u),
                sum,
            );
  {% endfor %}
        }
{% endfor %}
        let at = in_triangle(own_row, column);
        subgroupMatrixStore<row_major>(&staged, at + at % 64u, sum, 4u);
    }
    workgroupBarrier();

    var products: array<vec4f, 2u * EACH>;
    var top = 0.0;
    for (var n = 0u; n < EACH; n++) {
        let item = min(n * THREADS + t, 32u * TRIANGLE - 1u);
        products[2u * n] = bitcast<vec4f>(staged[2u * item]);
        products[2u * n + 1u] = bitcast<vec4f>(staged[2u * item + 1u]);
        let place = place_of(item);
        let columns = place.y + vec4u(0u, 1u, 2u, 3u);
        products[2u * n] = select(vec4f(), products[2u * n], columns <= vec4u(place.x));
        products[2u * n + 1u] = select(vec4f(), products[2u * n + 1u], columns + 4u <= vec4u(place.x));
        top = max(top, top_of(products[2u * n], products[2u * n + 1u]));
    }
    tops[subgroup] = subgroup_top(top);
    workgroupBarrier();
    for (var n = 0u; n < SUBGROUPS; n++) { top = max(top, tops[n]); }

    for (var done = 0u; done < served; done += AT_ONCE) {
        let head0 = first_head + done;
        let heads = min(AT_ONCE, served - done);
        for (var item = t; item < heads * CHUNK / 4u; item += THREADS) {
            let head = item % heads;
            let quad = item / heads;
            let steps = vec4f({% for n in range(4) %}step_at(group, 4u * quad + {{ n }}u, head0 + head), {% endfor %});
            let logarithms = steps * a[head0 + head];
            staged[head * SUMS_PITCH + 2u * quad] = bitcast<vec4u>(vec4f(two_parts(logarithms.x), two_parts(logarithms.y)));
            staged[head * SUMS_PITCH + 2u * quad + 1u] = bitcast<vec4u>(vec4f(two_parts(logarithms.z), two_parts(logarithms.w)));
            staged[head * SUMS_PITCH + CHUNK / 2u + quad] = bitcast<vec4u>(steps);
        }
        workgroupBarrier();
        for (var head = t; head < heads; head += THREADS) {
            var sum = vec2f();
            for (var pair = 0u; pair < CHUNK / 2u; pair++) {
                let two = sums2(head, pair);
                let first = sum + two.xy;
                sum = first + two.zw;
                staged[head * SUMS_PITCH + pair] = bitcast<vec4u>(vec4f(first, sum));
            }
        }
        workgroupBarrier();

        for (var item = t; item < heads * CHUNK; item += THREADS) {
            let head = item / CHUNK;
            let token = item % CHUNK;
            let whole = sum_at(head, CHUNK - 1u);
            let before = sum_at(head, token);
            let after = whole - before;
            let decays = decay_of(vec4f(0.0, after.x + after.y, before.x + before.y, whole.x + whole.y));
            let unit = unit_of(top * max(1.0, exp(whole.x + 1.0))) * operand_units.x * operand_units.y;
            let step = bitcast<f32>(staged[head * SUMS_PITCH + CHUNK / 2u + token / 4u][token % 4u]);
            let chunk = (group.z * p.heads + head0 + head) * p.chunks + group.x;
            factors[chunk * CHUNK + token] = decays * vec4f(step * unit, step * operand_units.x, operand_units.y, 1.0);
        }

        for (var head = 0u; head < heads; head++) {
            let inverse = inverse_of(unit_of(top * max(1.0, exp(sum_at(head, CHUNK - 1u).x + 1.0))));
            let chunk = (group.z * p.heads + head0 + head) * p.chunks + group.x;
            for (var n = 0u; n < EACH; n++) {
                let item = n * THREADS + t;
                if item < 32u * TRIANGLE {
                    let place = place_of(item);
                    let until = sum_at(head, place.x);
                    let first = decays4(head, until, place.y);
                    let second = decays4(head, until, place.y + 4u);
                    let cut = halve(products[2u * n] * inverse * first, products[2u * n + 1u] * inverse * second, true);
                    let at = 64u * (chunk * TRIANGLE + item / 32u) + item % 32u;
                    weights[at] = cut.high;
                    weights[at + 32u] = cut.low;
                }
            }
        }
        workgroupBarrier();
    }
}
