"""ONNX Runtime's WebGPU provider at f16, from arrays to an array. It needs `onnxruntime-webgpu` and `onnxscript`.

It brings its own Dawn, so it runs in other processes. They export the models while our own are timed.
"""

import importlib.util
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch

from examples.models import Example

_PROVIDER = "WebGpuExecutionProvider"


class _FirstResult(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, kwargs: dict[str, Any]) -> None:
        super().__init__()
        self.model, self.kwargs = model, kwargs

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(x, **self.kwargs)[0]


def _export(build: Callable[[], Example], file: Path) -> np.ndarray:
    """Returns the input."""
    torch.set_num_threads(2)
    model, (x,), kwargs = build()
    x = x.half() if x.is_floating_point() else x
    torch.onnx.export(
        _FirstResult(model.half(), kwargs).eval(), (x,), file, input_names=["x"], dynamo=True, verbose=False
    )
    return x.numpy()


def _milliseconds(file: Path, x: np.ndarray) -> float:
    import onnxruntime

    session, samples = onnxruntime.InferenceSession(file, providers=[_PROVIDER]), list[float]()
    if _PROVIDER not in session.get_providers():
        raise RuntimeError(f"This ONNX Runtime cannot start {_PROVIDER}.")
    while len(samples) < 6 or sum(samples[3:]) < 0.5:
        start = time.perf_counter()
        session.run(None, {"x": x})
        samples.append(time.perf_counter() - start)
    return 1e3 * statistics.median(samples[3:])


class Rival:
    def __init__(self, builders: Mapping[str, Callable[[], Example]]) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._pool = ProcessPoolExecutor(len(builders), multiprocessing.get_context("spawn"))
        is_installed = all(map(importlib.util.find_spec, ("onnxscript", "onnxruntime")))
        self._inputs = {
            n: self._pool.submit(_export, build, self._file(n)) for n, build in builders.items() if is_installed
        }

    def _file(self, name: str) -> Path:
        return Path(self._folder.name) / f"{name}.onnx"

    def time(self, wind_up: Callable[[], None]) -> dict[str, Any]:
        """Each model's milliseconds, or why it does not run. `wind_up` brings the GPU to its full clock."""
        figures: dict[str, Any] = {}
        with self._folder, self._pool:
            for name, exported in self._inputs.items():
                try:
                    x = exported.result()
                    wind_up()
                    figures[name] = self._pool.submit(_milliseconds, self._file(name), x).result()
                except Exception as error:
                    figures[name] = f"{type(error).__name__}: {error}"
        return figures or {"skipped": "onnxruntime-webgpu and onnxscript are not installed"}
