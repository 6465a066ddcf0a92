// One pass of a stable merge sort of each row.
//
// Contract  `order` lists each row's columns in sorted runs of p.run; `merged` gets them in runs of twice that.
//           Without `order`, the runs are of 1. NaN counts as the largest value. With p.descending, the largest is first.
// Layout    x, order, merged: [rows, width], of p.count elements.
// Tile      An invocation finds one element's place in the neighbouring run, by bisection. Grid: ceil(count / 256).
struct Params { count: u32, width: u32, run: u32, descending: u32 }
var<uniform> p: Params;
var<storage, read> x: array<{{ type.x }}>;
{% if type.order %}
var<storage, read> order: array<i32>;
{% endif %}
var<storage, read_write> merged: array<i32>;

fn column_at(row: u32, place: u32) -> u32 { return {{ "u32(order[row + place])" if type.order else "place" }}; }

// An integer that sorts as the element does.
fn key_at(row: u32, place: u32) -> i32 {
{% if type.x == "i32" %}
    let key = x[row + column_at(row, place)];
{% else %}
    let word = bitcast<i32>(f32(x[row + column_at(row, place)]));
    let size = min(word & 0x7fffffff, 0x7f800001);
    let key = select(size, -size, word < 0 && size <= 0x7f800000);
{% endif %}
    return select(key, ~key, p.descending == 1u);
}

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= p.count { return; }
    let place = id.x % p.width;
    let row = id.x - place;
    let key = key_at(row, place);
    let is_second = (place & p.run) != 0u;
    let other = min((place ^ p.run) & ~(p.run - 1u), p.width);
    var low = other;
    var high = min(other + p.run, p.width);
    while low < high {
        let middle = (low + high) / 2u;
        let theirs = key_at(row, middle);
        if theirs < key || (theirs == key && is_second) { low = middle + 1u; } else { high = middle; }
    }
    merged[row + (place & ~p.run) + low - other] = i32(column_at(row, place));
}
