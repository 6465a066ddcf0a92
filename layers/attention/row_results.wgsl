// How the sums of attention/rows.wgsl leave their fragments: through `scores`, a group of fragments at a time.
const WIDE = KEYS / 4u;  // the vectors of a row in one group

fn spill(outs: ptr<function, Outs>, g: u32) {
    subgroup_barrier();
    for (var d = 0u; d < GROUP_FRAGMENTS; d++) {
        for (var i = 0u; i < DOWN; i++) {
            subgroupMatrixStore<row_major>(&scores, own_rows + (i * FM * PITCH + d * OUT_VECTORS), outs[(g * GROUP_FRAGMENTS + d) * DOWN + i], PITCH);
        }
    }
    subgroup_barrier();
}

// From each row's own value to those of the rows whose sums a lane stores, one in each round.
fn by_round(value: f32, lane: u32) -> array<f32, QUADS> {
    var values: array<f32, QUADS>;
    for (var n = 0u; n < QUADS; n++) { values[n] = subgroupShuffle(value, (n * LANES + lane) / WIDE); }
    return values;
}

fn put_total(whole: f32, split: u32, query: u32) {
    if part == 0u && query < p.queries { put_row_sum(slot(split, query, head), top + log2(whole)); }
}

{% if not FLUSHES %}
fn rescale(outs: ptr<function, Outs>, factor: f32) {
    let own = line + part * QUADS;
    var kept: array<vec4u, QUADS>;
    for (var n = 0u; n < QUADS; n++) { kept[n] = scores[own + n]; }
    for (var g = 0u; g < OUT_GROUPS; g++) {
        spill(outs, g);
        for (var n = 0u; n < QUADS; n++) { scores[own + n] = bitcast<vec4u>(bitcast<vec4f>(scores[own + n]) * factor); }
        subgroup_barrier();
        for (var d = 0u; d < GROUP_FRAGMENTS; d++) {
            for (var i = 0u; i < DOWN; i++) {
                outs[(g * GROUP_FRAGMENTS + d) * DOWN + i] = subgroupMatrixLoad<Out, row_major>(&scores, own_rows + (i * FM * PITCH + d * OUT_VECTORS), PITCH);
            }
        }
    }
    subgroup_barrier();
    for (var n = 0u; n < QUADS; n++) { scores[own + n] = kept[n]; }
}

fn put_results(outs: ptr<function, Outs>, split: u32, query0: u32, lane: u32, value_scale: f32) {
    let whole = max(row_sum(total), 1e-30);
    put_total(whole, split, query0 + lane % ROWS);
    let factors = by_round(value_scale / whole, lane);
    for (var g = 0u; g < OUT_GROUPS; g++) {
        spill(outs, g);
        for (var n = 0u; n < QUADS; n++) {
            let row = (n * LANES + lane) / WIDE;
            let sums = bitcast<vec4f>(scores[own_rows + row * PITCH + lane % WIDE]) * factors[n];
            if query0 + row < p.queries { put_result(slot(split, query0 + row, head), 4u * (g * WIDE + lane % WIDE), in_order(sums)); }
        }
    }
}
{% else %}
// A sum in f16 drops what is 2^11 times smaller, and rounds equal small terms all the same way. So behind one heavy key,
// thousands of light ones would be lost or miscounted. The sums are therefore flushed: averaged into `o`, and begun again
// from zero. That happens whenever the references rise, after RUNS runs, and when some row has either
//   - a 128th of its weight in steps that were too light to count, or
//   - two runs alike, each with less than its even share.
// Rounding then costs 0.2% of error, and 3.6% in the worst case found: light keys with equal scores and equal values.
const RUNS = 22u;  // at most, between two flushes. A run is the steps between two looks.
const LIGHT = f32(UNCHECKED * SLICES) / 2048.0;

var<private> stored: f32;  // the row's sum of P that is in `o`
var<private> checked: f32;  // its sum since the flush, at the last look
var<private> light: f32;  // the part of that which may not have counted
var<private> last_run: f32;  // what the last run added

fn wants_flush(summed_steps: u32) -> bool {
    let whole = row_sum(total);
    let run = whole - checked;
    let steady = (16.0 * abs(run - last_run) < run) & (run * f32(RUNS) < whole) & (run >= LIGHT * whole);
    light += select(0.0, run, run < LIGHT * whole);
    checked = whole;
    last_run = run;
    return (summed_steps >= RUNS * UNCHECKED) | steady | (128.0 * light > stored + whole);
}

// Eight channels of the result.
  {% if type.o == "f16" %}
alias Stored = vec4u;
fn unpacked(eight: Stored) -> mat2x4f { return floats_of(eight); }
fn packed(eight: mat2x4f) -> Stored { return vec4u(pack4(eight[0]), pack4(eight[1])); }
  {% else %}
alias Stored = mat2x4f;
fn unpacked(eight: Stored) -> mat2x4f { return eight; }
fn packed(eight: mat2x4f) -> Stored { return eight; }
  {% endif %}
var<storage, read_write> o: array<Stored>;
fn floats_of(halves: vec4u) -> mat2x4f { return mat2x4f(vec4f(bitcast<vec4<f16>>(halves.xy)), vec4f(bitcast<vec4<f16>>(halves.zw))); }

fn flush(outs: ptr<function, Outs>, split: u32, query0: u32, lane: u32, value_scale: f32, first: bool) {
    let whole = max(stored + row_sum(total), 1e-30);
    put_total(whole, split, query0 + lane % ROWS);
    let factors = by_round(value_scale / whole, lane);
    let shares = by_round(stored / whole, lane);
    var places: array<u32, QUADS>;
    for (var n = 0u; n < QUADS; n++) { places[n] = slot(split, query0 + (n * LANES + lane) / WIDE, head) * (D / 8u) + lane % WIDE; }
    for (var g = 0u; g < OUT_GROUPS; g++) {
        var earlier = array<Stored, QUADS>();
        for (var n = 0u; n < QUADS; n++) {
            if !first && query0 + (n * LANES + lane) / WIDE < p.queries { earlier[n] = o[places[n] + g * WIDE]; }
        }
        spill(outs, g);
        for (var n = 0u; n < QUADS; n++) {
            let row = (n * LANES + lane) / WIDE;
            let sums = floats_of(scores[own_rows + row * PITCH + lane % WIDE]) * factors[n];
            let joined = unpacked(earlier[n]) * shares[n] + mat2x4f(in_order(sums[0]), in_order(sums[1]));
            if query0 + row < p.queries { o[places[n] + g * WIDE] = packed(joined); }
        }
    }
    for (var d = 0u; d < CHANNEL_FRAGMENTS; d++) { for (var i = 0u; i < DOWN; i++) { outs[d * DOWN + i] = Out(); } }
    stored = whole;
    total = 0.0;
    checked = 0.0;
    light = 0.0;
}
{% endif %}
