"""Builds the problem of each kernel family from its sizes. `dtype` is the type of the operands of products."""

import math
from functools import partial

import numpy as np

from port.bench import expected
from port.bench.problem import Arrays, Input, Problem, Run, Strategy, on_both_paths, plain, weight
from port.gpu import Device, DType, Tensor
from port.nn.loader import Loader
from port.nn.transformer import TransformerBlock, weight_shapes
from port.ops import backward, conv2d, conv3d, norm
from port.ops.attention import attention
from port.ops.linear import linear
from port.ops.ssm import selective_scan
from port.ops.ssm_matrix import matrix_scan_tile
from port.ops.ssm_tiles import Lowering
from port.ops.ssm_views import View


def linear_layer(name: str, dtype: DType, rows: int, depth: int, cols: int) -> Problem:
    inputs = {"x": Input((rows, depth), dtype), "weight": weight((cols, depth), dtype), "bias": Input((cols,), "f32")}
    outputs, flops = [Input((rows, cols), dtype)], 2.0 * rows * depth * cols
    return Problem(name, inputs, outputs, flops, on_both_paths(plain(linear)), expected.linear, "linear")


def flash_attention(name: str, dtype: DType, queries: int, keys: int, heads: int, width: int) -> Problem:
    q, k = Input((queries, heads, width), dtype), Input((keys, heads, width), dtype)
    flops, strategies = 4.0 * queries * keys * heads * width, on_both_paths(plain(attention))
    return Problem(name, {"q": q, "k": k, "v": k}, [q], flops, strategies, expected.attention, "attention")


def frame_conv(name: str, dtype: DType, height: int, width: int, channels: int) -> Problem:
    """One output frame of the VAE's 3×3×3 convolution."""

    def prepare(device: Device, arrays: Arrays) -> Run:
        frames = [device.upload(frame) for frame in arrays["x"]]
        packed, bias = map(device.upload, (conv3d.pack_weight(arrays["weight"]), np.zeros(channels, np.float32)))
        return lambda: [conv3d.conv3d(frames, packed, bias)]

    inputs = {"x": Input((3, height, width, channels), dtype), "weight": weight((channels, channels, 3, 3, 3), dtype)}
    outputs, flops = [Input((height, width, channels), dtype)], 2.0 * height * width * 27 * channels**2
    return Problem(name, inputs, outputs, flops, on_both_paths(prepare), expected.conv3d, "conv3d")


def layer_norm(name: str, dtype: DType, rows: int, width: int) -> Problem:
    """From the f32 residual stream to the operand of a product."""
    inputs = {"x": Input((rows, width), "f32"), "scale": Input((width,), "f32"), "shift": Input((width,), "f32")}
    strategies = [Strategy("portable", "portable", plain(norm.layer_norm, dtype=dtype))]
    outputs = [Input((rows, width), dtype)]
    return Problem(name, inputs, outputs, 7.0 * rows * width, strategies, expected.layer_norm, "layer_norm")


def rms_norm_silu(name: str, dtype: DType, rows: int, width: int) -> Problem:
    x, strategies = (
        Input((rows, width), dtype),
        [Strategy("portable", "portable", plain(norm.rms_norm, activation="silu"))],
    )
    inputs = {"x": x, "weight": Input((width,), "f32")}
    return Problem(name, inputs, [x], 8.0 * rows * width, strategies, expected.rms_norm_silu, "rms_norm_silu")


def scan(name: str, _: DType, sequences: int, tokens: int, heads: int, width: int, states: int) -> Problem:
    """Mamba-2's, with one group. It is f32 at every precision."""

    def run(x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor, state: Tensor, lowering: Lowering) -> list[Tensor]:
        joined = View.of(x.reshape(sequences, tokens, -1))
        y, last = selective_scan(joined, View.of(dt), a, View.of(b), View.of(c), state, lowering=lowering)
        return [y.tensor.reshape(*x.shape), last]

    x, shared = Input((sequences, tokens, heads, width), "f32"), Input((sequences, tokens, 1, states), "f32")
    state = Input((sequences, heads, width, states), "f32")
    inputs = {"x": x, "dt": Input(x.shape[:3], "f32", mean=-3), "a": Input((heads, 1), "f32", std=0.2, mean=-1)}
    inputs |= {"b": shared, "c": shared, "state": state}
    suits = partial(matrix_scan_tile, states=states)
    strategies = [Strategy("matrix", "matrix", plain(run, lowering="matrix"), suits=suits)]
    strategies += [Strategy(kind, "portable", plain(run, lowering=kind)) for kind in ("recurrent", "chunked")]
    return Problem(name, inputs, [x, state], 5.0 * math.prod(x.shape) * states, strategies, expected.scan, "scan")


def image_conv(
    name: str, dtype: DType, images: int, side: int, inputs: int, outputs: int, taps: int, stride: int, groups: int
) -> Problem:
    """Square images and taps, padded to keep their size at stride 1. With no bias, PyTorch's time is cuDNN's alone."""
    geometry = conv2d.Geometry((stride, stride), (taps // 2, taps // 2), groups=groups)

    def prepare(strategy: conv2d.Strategy, device: Device, arrays: Arrays) -> Run:
        layer = conv2d.Filter.pack(device, arrays["weight"], None, geometry, dtype, strategy)
        return plain(conv2d.conv2d, layer=layer)(device, {"x": arrays["x"]})

    strategies = [Strategy("direct", "portable", partial(prepare, "direct"))]
    if groups == inputs:
        strategies.append(Strategy("depthwise", "portable", partial(prepare, "depthwise")))
    else:
        strategies += on_both_paths(partial(prepare, "gemm"), prefix="gemm, ")
    kernel, size = weight((outputs, inputs // groups, taps, taps), dtype), geometry.output_size(0, side, taps)
    tensors = {"x": Input((images, side, side, inputs), dtype), "weight": kernel}
    y, flops = Input((images, size, size, outputs), dtype), 2.0 * images * size**2 * math.prod(kernel.shape)
    params = {"stride": geometry.stride, "padding": geometry.padding, "groups": groups}
    return Problem(name, tensors, [y], flops, strategies, expected.conv2d, "conv2d", params)


def transformer_block(name: str, dtype: DType, tokens: int, width: int, hidden: int, heads: int) -> Problem:
    def prepare(device: Device, arrays: Arrays) -> Run:
        return plain(TransformerBlock(Loader(device, arrays, dtype), heads))(device, {"x": arrays["x"]})

    inputs = {"x": Input((tokens, width), "f32")}
    for layer, shape in weight_shapes(width, hidden).items():
        inputs[f"{layer}.weight"] = weight(shape, dtype) if len(shape) > 1 else Input(shape, "f32", std=0.2, mean=1)
        inputs[f"{layer}.bias"] = Input(shape[:1], "f32", std=0.2)
    flops, strategies = 4.0 * tokens * width * (2 * width + hidden + tokens), on_both_paths(prepare)
    check = expected.transformer_block
    return Problem(name, inputs, [inputs["x"]], flops, strategies, check, "transformer_block", {"heads": heads})


def linear_backward(name: str, dtype: DType, rows: int, depth: int, cols: int) -> Problem:
    inputs = {
        "dy": Input((rows, cols), dtype),
        "x": Input((rows, depth), dtype),
        "weight": weight((cols, depth), dtype),
    }
    outputs = [inputs["x"], Input((cols, depth), "f32"), Input((cols,), "f32")]
    flops, strategies = 4.0 * rows * depth * cols, on_both_paths(plain(backward.linear_backward))
    return Problem(name, inputs, outputs, flops, strategies, expected.linear_backward, "linear_backward")


def relu_backward(name: str, dtype: DType, rows: int, width: int, gradient_rows: int) -> Problem:
    x, strategies = Input((rows, width), dtype), [Strategy("portable", "portable", plain(backward.relu_backward))]
    inputs = {"dy": Input((gradient_rows, width), dtype), "x": x}
    return Problem(name, inputs, [x], rows * width, strategies, expected.relu_backward, "relu_backward")
