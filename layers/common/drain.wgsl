// Hands a subgroup's DOWN x ACROSS fragments to put_sums(corner, i, place, four), which the including kernel defines:
// `place` is a row and a column within the i-th row of fragments. Fragments have no element access, so they pass through
// `staged`, which must be free, GROUP of them at a time. With ADDS, put_sums finds load_addend(corner, i, place) in
// `addend`. All of those are loaded first, so that one wait serves them.
const SPILL_QUADS = GROUP * FN / 4u;
const SPILL_PITCH = SPILL_QUADS + 2u;

// The (row, col) of the four sums that a lane takes in round n of group g.
fn spilled(lane: u32, g: u32, n: u32) -> vec2u {
    return vec2u((n * LANES + lane) / SPILL_QUADS, (n * LANES + lane) % SPILL_QUADS * 4u + g * GROUP * FN);
}

fn drain(sums: ptr<function, Sums>, subgroup: u32, lane: u32, corner: vec3u) {
    let spill = subgroup * FM * SPILL_PITCH;
{% if ADDS %}
    var addends: array<Addend, DOWN * GROUPS * SPILL_ROUNDS>;
    if p.m > 0u {  // keeps the driver from moving the loads down to their use
        for (var i = 0u; i < DOWN; i++) {
            for (var g = 0u; g < GROUPS; g++) {
                for (var n = 0u; n < SPILL_ROUNDS; n++) {
                    addends[(i * GROUPS + g) * SPILL_ROUNDS + n] = load_addend(corner, i, spilled(lane, g, n));
                }
            }
        }
    }
{% endif %}
    for (var i = 0u; i < DOWN; i++) {
        for (var g = 0u; g < GROUPS; g++) {
            workgroupBarrier();
            for (var j = 0u; j < GROUP; j++) {
                subgroupMatrixStore<row_major>(&staged, spill + j * FN / 4u, sums[i * ACROSS + g * GROUP + j], SPILL_PITCH);
            }
            workgroupBarrier();
            for (var n = 0u; n < SPILL_ROUNDS; n++) {
                let place = spilled(lane, g, n);
                let four = vec4f(bitcast<vec4<Element>>(staged[spill + place.x * SPILL_PITCH + spilled(lane, 0u, n).y / 4u]));
                {{ "addend = addends[(i * GROUPS + g) * SPILL_ROUNDS + n];" if ADDS }}
                put_sums(corner, i, place, four);
            }
        }
    }
}
