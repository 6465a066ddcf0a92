"""Ports SANA-WM in one call, and then gives one module a kernel written by hand. See docs/tutorial.md."""

import math
import sys
from pathlib import Path
from typing import Any

import port
from examples.models import sana_wm

KERNEL = Path(__file__).with_name("short_conv.wgsl")
MODULES = "*.conv_k*"


def short_conv(self: Any, x: port.Tensor, frames: int) -> port.Tensor:
    y, (_, tokens, channels) = self.device.empty(x.shape, "f32"), x.shape
    sizes = {"count": x.size, "frames": frames, "frame_size": tokens // frames * channels, "channels": channels}
    tensors = {"x": x, "weight": self.weight, "y": y}
    self.device.run(KERNEL, (math.ceil(x.size / 256),), tensors, sizes | {"taps": self.kernel_size})
    return y


def main() -> int:
    model, args, kwargs = sana_wm(size=(8, 8, 8))
    device = port.open_device()
    program = port.compile(model, args, kwargs, device=device)
    tuned = port.compile(model, args, kwargs, device=device, overrides={MODULES: short_conv})
    print(proof := tuned.verify())
    before, after = (1e3 * min(each.profile().seconds(MODULES) for _ in range(3)) for each in (program, tuned))
    print(f"{MODULES} took {before:.2f} ms, and now takes {after:.2f} ms.")
    return 0 if proof.passed else 1


if __name__ == "__main__":
    sys.exit(main())
