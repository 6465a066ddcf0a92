// SANA-WM's convolution along time, both directions at once.
//
// Contract  y[b, t, s, c] = sum of weight[c, taps - 1 - |u - t|] * x[b, u, s, c] over the frames u with |u - t| < taps.
// Layout    x, y: f32 [batch, frames, pixels, channels], of p.count elements. weight: [channels, taps].
// Tile      An invocation takes one element. Grid: ceil(count / 256).
struct Params { count: u32, frames: i32, frame_size: i32, channels: i32, taps: i32 }
var<uniform> p: Params;
var<storage, read> x: array<f32>;
var<storage, read> weight: array<{{ type.weight }}>;
var<storage, read_write> y: array<f32>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= p.count { return; }
    let i = i32(id.x);
    let t = i / p.frame_size % p.frames;
    let centre = (i % p.channels + 1) * p.taps - 1;
    var sum = 0.0;
    for (var d = max(1 - p.taps, -t); d < min(p.taps, p.frames - t); d++) {
        sum += f32(weight[centre - abs(d)]) * x[i + d * p.frame_size];
    }
    y[i] = sum;
}
