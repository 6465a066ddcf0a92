"""LingBot-World v2 in WGSL. What is exported here is the public API; docs/python.md describes it."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from port.config import Settings
    from port.errors import PortError
    from port.gpu import Device, Tensor, open_device
    from port.inputs.camera import CameraPath
    from port.models.lingbot.world import Chunk, Live, Rollout, World
    from port.ops.attention import attention
    from port.ops.elementwise import add, multiply, permute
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
    "Live",
    "PortError",
    "Replay",
    "Rollout",
    "Settings",
    "Stage",
    "Tensor",
    "World",
    "add",
    "attention",
    "layer_norm",
    "linear",
    "multiply",
    "open_device",
    "permute",
    "record",
    "rms_norm",
]

# Imported on first use, so that the command line starts at once.
_EXPORTS = {
    "config": ("Settings",),
    "errors": ("PortError",),
    "gpu": ("Device", "Tensor", "open_device"),
    "inputs.camera": ("CameraPath",),
    "ops.attention": ("attention",),
    "ops.elementwise": ("add", "multiply", "permute"),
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
