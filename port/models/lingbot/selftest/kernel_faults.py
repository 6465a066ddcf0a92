"""Faults in the WGSL and in the parameters of its dispatch. The edits are to text that both kernel paths share."""

import itertools

from port.models.lingbot.config import HEAD_DIM
from port.models.lingbot.selftest.model import CONFIG
from port.verify.selftest.planting import Fault, InKernel

_FFN_IN = {"n": CONFIG.dit.ffn_dim}
_FFN_OUT = {"k": CONFIG.dit.ffn_dim}
_DIT_ROW = {"WIDTH": CONFIG.dit.dim}
_DIT_HEAD = {"D": HEAD_DIM}

_STORE = "put_y4(row * p.stride + j, n, value);"
_IN_LAST_TILE = "row >= p.m / 4u * 4u"
_SPLIT_ROPE = """
fn split_rope(own: vec4f, partner: vec4f, channel: u32, token: u32) -> vec4f {
    let sign = select(1.0, -1.0, channel % 128u >= 64u);
    var four: vec4f;
    for (var e = 0u; e < 4u; e++) { four[e] = turned(vec2f(own[e], sign * partner[e]), channel % 64u + e, token).x; }
    return four;
}
"""
_PARTNER = "x4(row * PARTS * WIDTH + (c ^ 64u), 4u) * inverse * q_weight4(c ^ 64u, 4u)"

# No device loses a race on demand, so how many partial sums come too late is made to differ with each dispatch.
_late = itertools.cycle(range(8, 132, 4))
_RACE = InKernel(
    "norm/rms",
    {
        "struct Params {": "struct Params { late: u32,",
        "squares += u[n] * u[n];": "if c >= p.late { squares += u[n] * u[n]; }",
    },
    _DIT_ROW,
    lambda: {"late": next(_late)},
)

FAULTS = [
    Fault("rays go through pixel corners", "plucker", "plucker", None,
          InKernel("camera/rays", {"vec4f(0.5, 8.5, 0.5, 8.5)": "vec4f(0.0, 8.0, 0.0, 8.0)"})),
    Fault("T5's buckets are mirrored", "text-encoder", "text.blocks.0.pos_embedding", None,
          InKernel("attention/position_bias", {"key > query": "key < query"})),
    Fault("T5's feed-forward saturates as f16", "text-encoder", "text.blocks.1.ffn.fc2", "overflow",
          InKernel("linear/", {"n, value);": "n, clamp(value, vec4f(-65504.0), vec4f(65504.0)));"},
                   {"k": CONFIG.text.ffn_dim, "n": CONFIG.text.dim})),
    Fault("modulation lacks its 1 +", "norm", "blocks.0.norm1", None,
          InKernel("norm/layer", params=lambda: {"base": 0.0})),
    Fault("layer norm keeps the mean", "norm", "blocks.0.norm1", None,
          InKernel("norm/layer", {"(u[n] - mean) * inverse": "u[n] * inverse"}, {"film": False})),
    Fault("RMS norm sums in place of a mean", "norm", "blocks.0.cross_attn.norm_q", "scale",
          InKernel("norm/rms", {" / p.channels + p.eps": " + p.eps"}, _DIT_ROW)),
    Fault("RMS norm reads the row before", "norm", "blocks.0.cross_attn.norm_q", "shifted",
          InKernel("norm/rms", {"x4(start + c": "x4(max(start, WIDTH) - WIDTH + c"}, _DIT_ROW)),
    Fault("a reduction misses late partial sums", "norm", "blocks.0.cross_attn.norm_q", "race", _RACE),
    Fault("RoPE pairs halves, not neighbours", "rope", "blocks.0.self_attn.rope_q", "rope",
          InKernel("norm/rope", {"@compute": f"{_SPLIT_ROPE}@compute",
                                 "rope(u[n] * inverse * q_weight4(c, 4u),":
                                 f"split_rope(u[n] * inverse * q_weight4(c, 4u), {_PARTNER},"}, {"q": True})),
    Fault("RoPE turns the wrong way", "rope", "blocks.0.self_attn.rope_q", None,
          InKernel("norm/rope", {"turns[at];": "turns[at] * vec2f(1.0, -1.0);"})),
    Fault("RoPE takes tokens column by column", "rope", "blocks.0.self_attn.rope_q", None,
          InKernel("norm/rope", {"token / p.width % p.height": "token % p.height"})),
    Fault("scores are scaled by 1/D, not 1/√D", "attention", "blocks.0.self_attn.attend", None,
          InKernel("attention/", when=_DIT_HEAD, params=lambda: {"scale": 1 / HEAD_DIM})),
    Fault("padding keys enter the softmax", "attention", "blocks.0.self_attn.attend", None,
          InKernel("attention/", {"{ return MASKED; }": "{ return score; }"}, _DIT_HEAD)),
    Fault("attention's result is head-major", "attention", "blocks.0.self_attn.attend", "permuted",
          InKernel("attention/", {"((p.first_split + split) * p.queries + query) * p.heads + head":
                                  "((p.first_split + split) * p.heads + head) * p.queries + query"}, _DIT_HEAD)),
    Fault("the text's padded rows count once", "cross-attention", "blocks.0.cross_attn", None,
          InKernel("attention/", when=_DIT_HEAD, params=lambda: {"last_bias": 0.0})),
    Fault("GELU is x·sigmoid(1.702 x)", "ffn", "blocks.0.ffn.0", None,
          InKernel("linear/", {"value = gelu(value);": "value *= sigmoid(1.702 * value);"}, _FFN_IN)),
    Fault("a product drops its bias", "ffn", "blocks.0.ffn.2", "bias",
          InKernel("linear/", {" + factors.bias": ""}, _FFN_OUT)),
    Fault("the last partial tile is not stored", "ffn", "blocks.0.ffn.2", "unwritten",
          InKernel("linear/", {_STORE: f"if !({_IN_LAST_TILE}) {{ {_STORE} }}"}, _FFN_OUT)),
    Fault("the last partial tile is summed twice", "ffn", "blocks.0.ffn.2", "partial-tile",
          InKernel("linear/", {"= p.scale * sum": f"= select(1.0, 2.0, {_IN_LAST_TILE}) * sum"}, _FFN_OUT)),
    Fault("a branch is added without its gate", "block", "blocks.0", None,
          InKernel("linear/", {"value *= factors.gate;": ""}, _FFN_OUT | {"gate": True})),
    Fault("a bounds check is off by one", "sampler", "sampler", "overrun",
          InKernel("elementwise/map", {"i >= p.count": "i > p.count"}, {"FORMULA": "p.alpha * A + p.beta * B"})),
    Fault("the picture is not centred on 0", "vae-encode", "vae.encode", "offset",
          InKernel("image/resize", {" / 127.5 - 1.0": " / 127.5"})),
    Fault("a convolution pads one side only", "vae-decode", "vae.decoder.conv1", "shifted",
          InKernel("conv/frame", params=lambda: {"left": 0})),
    Fault("upsampling swaps rows and columns", "vae-decode", "vae.decoder.upsamples.3", None,
          InKernel("conv/frame", {"2u * pixel.x + phase / 2u": "2u * pixel.x + phase % 2u",
                                  "2u * pixel.y + phase % 2u": "2u * pixel.y + phase / 2u"}, {"UPSAMPLE": True})),
    Fault("the video is BGR", "rollout", "rollout", None,
          InKernel("image/bytes", {".rgb,": ".bgr,"})),
]  # fmt: skip
