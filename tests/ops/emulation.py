"""Rewrites a matrix kernel in plain WGSL, so that any device can run it with another maker's shape and subgroup size.

A lane holds OWN_SUMS neighbouring sums of one row, with the row and the columns of the operands that they need, all as
f32. That proves the kernel's own indexing, and says nothing of the maker's driver.
"""

import re

_PARTS = """
const OWN_SUMS = FM * FN / LANES;
alias Part_left = array<f32, DEEPEST>;
alias Part_right = array<f32, OWN_SUMS * DEEPEST>;
alias Part_result = array<f32, OWN_SUMS>;
var<private> me: u32;
var<private> lane_row: u32;
var<private> lane_col: u32;
fn i8_at(vector: vec4u, e: u32) -> f32 { return f32(unpack4xI8(vector[e / 4u])[e % 4u]); }
fn f16_at(vector: vec4u, e: u32) -> f32 { return unpack2x16float(vector[e / 2u])[e % 2u]; }
fn f32_at(vector: vec4u, e: u32) -> f32 { return bitcast<f32>(vector[e]); }
fn filled(value: f32) -> Part_result {
    var sums: Part_result;
    for (var n = 0u; n < OWN_SUMS; n++) { sums[n] = value; }
    return sums;
}
fn multiply_parts(left: Part_left, right: Part_right, before: Part_result) -> Part_result {
    var sums = before;
    for (var n = 0u; n < OWN_SUMS * DEEPEST; n++) { sums[n / DEEPEST] += left[n % DEEPEST] * right[n]; }
    return sums;
}

var<workgroup> exchanged: array<f32, THREADS>;
fn lanesShuffle(value: f32, lane: u32) -> f32 {
    exchanged[me] = value;
    workgroupBarrier();
    let other = exchanged[me / LANES * LANES + lane];
    workgroupBarrier();
    return other;
}
fn lanesShuffleXor(value: f32, mask: u32) -> f32 { return lanesShuffle(value, (me % LANES) ^ mask); }
fn lanesMax(value: u32) -> u32 {
    var most = value;
    for (var bit = 1u; bit < LANES; bit *= 2u) {
        most = max(most, bitcast<u32>(lanesShuffleXor(bitcast<f32>(most), bit)));
    }
    return most;
}
"""
_ENTRY = """@builtin(local_invocation_index) invocation: u32) {
    let subgroup = invocation / LANES;
    let lane = invocation % LANES;
    me = invocation;
    lane_row = lane * OWN_SUMS / FN;
    lane_col = lane * OWN_SUMS % FN;"""
# The length of a lane's part, and the row and column of its n-th element.
_PLACES = {
    "left": ("DEEPEST", "lane_row", "n"),
    "right": ("OWN_SUMS * DEEPEST", "(n % DEEPEST)", "(lane_col + n / DEEPEST)"),
    "result": ("OWN_SUMS", "lane_row", "(lane_col + n)"),
}
_IN_VECTOR = {"i8": 16, "f16": 8, "f32": 4}
_REPLACED = {
    r"enable (subgroup|chromium)\w+;|diagnostic\(.*| @subgroup_size\(LANES\)": "",
    r"(?s)@builtin\(subgroup_id\).*?\)\s*\{": _ENTRY,
    r"subgroup_matrix_(left|right|result)<[^>]*>": r"Part_\1",
    r"subgroupMatrixMultiplyAccumulate": "multiply_parts",
    r"subgroup(Shuffle|Max)": r"lanes\1",
    r"alias Element = i32": "alias Element = f32",
    r"Score\((0x\w+)i\)": r"filled(bitcast<f32>(\1u))",  # it has the same bits as long as it is an integer
}


def _load(name, kind, element, order, array):
    """An operand that is shorter along k than the deepest is padded with zeros."""
    count, row, col = _PLACES[kind]
    line, along = (row, col) if order == "row_major" else (col, row)
    each, real = _IN_VECTOR[element], "true" if kind == "result" or element == "i8" else "n % DEEPEST < FK"
    return f"""fn {name}(offset: u32, stride: u32) -> Part_{kind} {{
        var own: Part_{kind};
        for (var n = 0u; n < {count}; n++) {{
            let at = offset + {line} * stride + {along} / {each}u;
            if {real} {{ own[n] = {element}_at({array}[at], {along} % {each}u); }}
        }}
        return own;
    }}"""


def _store(name, element, array):
    in_word = _IN_VECTOR[element] // 4
    word = "bitcast<u32>(own[n])" if in_word == 1 else "pack2x16float(vec2f(own[n], own[n + 1u]))"
    return f"""fn {name}(offset: u32, own: Part_result, stride: u32) {{
        for (var n = 0u; n < OWN_SUMS; n += {in_word}u) {{
            let word = (lane_col + n) / {in_word}u;
            {array}[offset + lane_row * stride + word / 4u][word % 4u] = {word};
        }}
    }}"""


def emulated(source):
    declared = re.findall(r"alias (\w+) = subgroup_matrix_(\w+)<(\w+), (\w+)", source)
    if not declared:
        return source
    types = {alias: (kind, element) for alias, kind, element, _ in declared}
    types |= {alias: types[other] for alias, other in re.findall(r"alias (\w+) = (\w+);", source) if other in types}
    deepest = next((depth for alias, _, _, depth in declared if alias == "ByteLeft"), "FK")
    functions = {}

    def load(call):
        alias, order, array = call.groups()
        name = f"load_{alias}_{order}_{array}"
        functions[name] = _load(name, *types[alias], order, array)
        return f"{name}("

    def store(call):
        array, arguments = call.groups()
        element = types["Out"][1] if "Out" in types and "outs[" in arguments else "f32"
        name = f"store_{element}_{array}"
        functions[name] = _store(name, element, array)
        return f"{name}({arguments}"

    source = re.sub(r"subgroupMatrixLoad<(\w+), (\w+)>\(&(\w+), ", load, source)
    source = re.sub(r"subgroupMatrixStore<row_major>\(&(\w+), (.*)", store, source)
    for pattern, replacement in _REPLACED.items():
        source = re.sub(pattern, replacement, source)
    return "\n".join([source, f"const DEEPEST = u32({deepest});", _PARTS, *functions.values()])
