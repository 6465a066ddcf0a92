"""Times compiled models beside their rivals: `python -m examples.benchmark [PART]... --json FILE`.

Weights are seeded, so nothing is downloaded. The figures are milliseconds a call, each the median by the wall clock.
"""

import json
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
import torch

import port
from examples import block, models, onnx_rival
from port.bench.clock import Clock
from port.compiler.profile import median_call_seconds
from port.reference.arithmetic import true_f32

_SMALL = {"num_hidden_layers": 1}
# Each at full size, and at a size that only shows that this program works.
MODELS: dict[str, tuple[Callable[[], models.Example], Callable[[], models.Example]]] = {
    "dinov2": (partial(models.dinov2, 224, False), partial(models.dinov2, 28, False, **_SMALL)),
    "resnet50": (partial(models.resnet50, 224, False), partial(models.resnet50, 32, False, depths=[1, 1, 1, 1])),
    "gpt2": (partial(models.gpt2, 128, False), partial(models.gpt2, 8, False, vocab_size=99, **_SMALL)),
    "whisper": (
        partial(models.whisper, 3000, False, decoder_layers=0),
        partial(models.whisper, 40, False, decoder_layers=0, encoder_layers=1),
    ),
}
_RELEASED_SANA = {"in_channels": 128, "hidden_size": 2240, "num_attention_heads": 20, "linear_head_dim": 112}
PARTS = [*MODELS, "block", "sana-wm", "onnx"]


class Bench:
    def __init__(self, device: port.Device, tiny: bool) -> None:
        self.device, self.tiny, self.clock = device, tiny, Clock(device)
        self.torch_device = "cuda" if torch.cuda.is_available() else "cpu"

    def milliseconds(self, call: Callable[[], object]) -> float:
        return 1e3 * median_call_seconds(self.device, call, self.clock)

    def program(self, program: port.Program) -> dict[str, Any]:
        example = program.example()
        milliseconds, profile = self.milliseconds(lambda: program(**example)), program.profile()
        print(profile)
        return {"port": milliseconds, "port_kernels": 1e3 * profile.seconds(), "dispatches": len(profile.dispatches)}

    def model(self, name: str) -> dict[str, Any]:
        """`port` and `torch_*` keep their tensors on the GPU. `port_host` goes from array to array, like ONNX.

        `error` is against true f32. The seeded ResNet-50 magnifies rounding: PyTorch's own result moves by 2e-2 when
        the operands of its convolutions are rounded to f16.
        """
        model, (x,), kwargs = MODELS[name][self.tiny]()
        program = port.compile(model, x, kwargs, device=self.device)
        figures = self.program(program) | {"port_host": self.milliseconds(lambda: program(x.numpy())[0].numpy())}
        for label, dtype in (("f32", torch.float32), ("f16", torch.float16)):
            there = x.to(self.torch_device, dtype if x.is_floating_point() else x.dtype)
            call = partial(self._eager, model.to(self.torch_device, dtype), there, kwargs)
            figures[f"torch_{label}"] = self.milliseconds(call)
            if label == "f32":
                with true_f32():
                    figures["error"] = block.relative_error(program(x)[0].numpy(), call().cpu().numpy())
        return figures

    def _eager(self, model: torch.nn.Module, x: torch.Tensor, kwargs: dict[str, Any]) -> torch.Tensor:
        with torch.inference_mode():
            y = model(x, **kwargs)[0]
        if y.is_cuda:
            torch.cuda.synchronize()
        return y

    def block(self) -> dict[str, Any]:
        """LingBot-World's block with a full cache: compiled from the PyTorch reference, and as ported by hand."""
        both = block.Blocks(self.device, self.tiny, self.torch_device)
        figures = self.program(both.program) | {"by_hand": self.milliseconds(both.by_hand), "error": both.difference()}
        return figures | {"ratio": figures["port"] / figures["by_hand"]}

    def sana_wm(self) -> dict[str, Any]:
        """Verifies one block of each kind at the released width."""
        released = partial(models.sana_wm, (4, 6, 10), caption_channels=2304, **_RELEASED_SANA)
        with torch.device(self.torch_device):
            model, _, inputs = models.sana_wm() if self.tiny else released()
        program = port.compile(model, kwargs=inputs, device=self.device)
        print(proof := program.verify())
        return {"passed": proof.passed, "first_failure": proof.first_failure, "tensors": len(proof.report.results)}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--json", "json_file", type=Path, help="Write the figures to this file, after each part.")
@click.option("--tiny", is_flag=True, help="Use the smallest sizes, to try it without a GPU.")
def main(parts: tuple[str, ...], json_file: Path | None, tiny: bool) -> None:
    """With no part named, all run. `onnx` times ONNX Runtime's WebGPU provider on the models named, or on all four."""
    parts, report = parts or tuple(PARTS), dict[str, Any]()
    rivalled = [name for name in MODELS if name in parts] or list(MODELS)
    rival = onnx_rival.Rival({name: MODELS[name][tiny] for name in rivalled}) if "onnx" in parts else None
    bench = Bench(port.open_device(), tiny)
    work = {name: partial(bench.model, name) for name in MODELS} | {"block": bench.block, "sana-wm": bench.sana_wm}
    for name in (name for name in PARTS if name in parts):
        start = time.monotonic()
        try:
            report[name] = rival.time(bench.clock.wind_up) if rival and name == "onnx" else work[name]()
        except Exception:  # the other parts are still worth having
            report[name] = {"failure": traceback.format_exc()}
        print(name, json.dumps(report[name]), f"({time.monotonic() - start:.0f} s)\n", flush=True)
        if json_file:
            json_file.write_text(json.dumps({"device": bench.device.adapter.name, "tiny": tiny} | report, indent=1))
    raise SystemExit(any("failure" in part or not part.get("passed", True) for part in report.values()))


if __name__ == "__main__":
    main()
