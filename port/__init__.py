"""LingBot-World v2 in WGSL. What is exported here is the public API; docs/python.md describes it."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from port.compiler.program import Program, compile, load
    from port.errors import PortError
    from port.gpu import Device, Tensor, open_device
    from port.io.recipes import read_recipe
    from port.models.lingbot.config import Settings
    from port.models.lingbot.inputs.camera import CameraPath, read_camera
    from port.models.lingbot.inputs.lens import read_lens
    from port.models.lingbot.world import Chunk, Live, Rollout, World
    from port.ops.arrays import (
        add,
        apply,
        argsort,
        broadcast_to,
        cast,
        concatenate,
        cumsum,
        matmul,
        multiply,
        narrow,
        reduce,
        softmax,
        take,
        where,
    )
    from port.ops.attention import attention
    from port.ops.conv2d import Filter, Geometry, conv2d
    from port.ops.elementwise import permute
    from port.ops.linear import linear
    from port.ops.norm import layer_norm, rms_norm
    from port.verify.recording import record
    from port.verify.replay import Replay
    from port.verify.stage import Case, Stage

__all__ = [
    "CameraPath",
    "Case",
    "Chunk",
    "Device",
    "Filter",
    "Geometry",
    "Live",
    "PortError",
    "Program",
    "Replay",
    "Rollout",
    "Settings",
    "Stage",
    "Tensor",
    "World",
    "add",
    "apply",
    "argsort",
    "attention",
    "broadcast_to",
    "cast",
    "compile",
    "concatenate",
    "conv2d",
    "cumsum",
    "layer_norm",
    "linear",
    "load",
    "matmul",
    "multiply",
    "narrow",
    "open_device",
    "permute",
    "read_camera",
    "read_lens",
    "read_recipe",
    "record",
    "reduce",
    "rms_norm",
    "softmax",
    "take",
    "where",
]

# Imported on first use, so that the command line starts at once.
_EXPORTS = {
    "models.lingbot.config": ("Settings",),
    "compiler.program": ("Program", "compile", "load"),
    "errors": ("PortError",),
    "gpu": ("Device", "Tensor", "open_device"),
    "models.lingbot.inputs.camera": ("CameraPath", "read_camera"),
    "models.lingbot.inputs.lens": ("read_lens",),
    "ops.arrays": (
        "add",
        "apply",
        "argsort",
        "broadcast_to",
        "cast",
        "concatenate",
        "cumsum",
        "matmul",
        "multiply",
        "narrow",
        "reduce",
        "softmax",
        "take",
        "where",
    ),
    "ops.conv2d": ("Filter", "Geometry", "conv2d"),
    "io.recipes": ("read_recipe",),
    "ops.attention": ("attention",),
    "ops.elementwise": ("permute",),
    "ops.linear": ("linear",),
    "ops.norm": ("layer_norm", "rms_norm"),
    "verify.recording": ("record",),
    "verify.replay": ("Replay",),
    "verify.stage": ("Case", "Stage"),
    "models.lingbot.world": ("Chunk", "Live", "Rollout", "World"),
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'port' has no attribute {name!r}")
        return getattr(importlib.import_module(f"port.{_MODULES[name]}"), name)
