"""Dumps goldens from anyone's PyTorch module."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from port.errors import GoldenError
from port.io.paths import user_path
from port.verify.dump import ROOT
from port.verify.patterns import matcher, with_contents
from port.verify.writer import writing_dump

if TYPE_CHECKING:
    from torch import nn


class Settings(Protocol):
    def given(self) -> dict[str, Any]:
        """The fields that were not left out."""


@contextmanager
def record(
    module: "nn.Module",
    folder: str | Path,
    include: str | Sequence[str] = "*",
    exclude: str | Sequence[str] = (),
    *,
    prefix: str = "",
    measure_noise: bool = False,
    state: Sequence[str] = (),
    raw: bool = False,
    settings: Settings | None = None,
) -> Iterator[None]:
    """Writes to `folder` the inputs and outputs of every call, made inside the block, of `module` and its parts.

    `include` and `exclude` are patterns over module paths, such as `blocks.0` or `*.attn`; each covers the modules
    inside it too. `prefix` goes before every path. `measure_noise` earns each tensor's tolerances by running each call
    twice more on copies of its arguments, so the module must be in eval mode. `state` are the paths of its own
    buffers and attributes that calls update, such as `blocks.0.cache`, which are copied too. `raw` adds
    `.bin` files of the tensors and the weights, with their shapes in `raw/index.json`.
    `settings` tells `port verify` how one of our models was run, such as its window and sink.
    """
    from port.reference.arithmetic import tf32
    from port.reference.recorder import Recorder
    from port.reference.trees import to_array

    included, excluded = (matcher(with_contents([p] if isinstance(p, str) else p)) for p in (include, exclude))
    if measure_noise and any(part.training for part in module.modules()):
        raise GoldenError("Noise can be measured only in eval mode. Call `module.eval()` first.")
    name = prefix.rstrip(".")
    with writing_dump(user_path(folder), raw) as writer:
        recorder = Recorder(writer, lambda path: included(path) and not excluded(path), measure_noise)
        recorder.state = [(module.get_submodule(owner), key) for owner, _, key in (p.rpartition(".") for p in state)]
        with tf32(False), recorder.watching(module, name or ROOT, f"{name}." if name else ""):
            yield
        if not writer.calls:
            raise GoldenError(
                f"Nothing was recorded for {folder}: no module that matches {include!r} was called. "
                "Call the module inside the `with` block, as `module(x)`, and check the pattern."
            )
        writer.peaks = recorder.peaks()
        if writer.raw:
            weights = (named(name, remove_duplicate=False) for named in (module.named_parameters, module.named_buffers))
            for path, weight in itertools.chain(*weights):
                writer.raw.add_weight(path, to_array(weight))
        if settings:
            writer.run = {"settings": settings.given()}
