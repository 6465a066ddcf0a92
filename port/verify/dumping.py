"""Runs PyTorch for the chosen stages and writes their goldens, keeping the other stages of an earlier dump."""

import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from port.errors import InputError
from port.io.checksums import checksum
from port.verify.cases import record_cases
from port.verify.dump import INPUTS, tensor_name
from port.verify.manifest import MANIFEST, Manifest
from port.verify.patterns import matcher
from port.verify.reader import map_arrays, read_manifest
from port.verify.stage import AnyStage, ModelStage, Stage
from port.verify.writer import DumpWriter, writing_dump

_ELSEWHERE = "write to another folder with -o, or give --replace to discard it"


@dataclass(frozen=True)
class Recording:
    """A run of a checkpoint's model that is ready to start. `model` and `run` describe it in the manifest."""

    stages: Sequence[AnyStage]  # all that the model has
    model: Mapping[str, Any]
    run: Mapping[str, Any]
    inputs: Mapping[str, np.ndarray]
    record: Callable[[DumpWriter, Callable[[str], bool]], None]  # stores the calls of the modules that match


def dump_goldens(
    path: Path,
    stages: Sequence[AnyStage],
    recording: Recording | None,
    *,
    seed: int = 0,
    raw: bool = False,
    replace: bool = False,
    say: Callable[[str], None] = lambda _: None,
) -> list[str]:
    """Returns what became of an earlier dump. `recording` is given if, and only if, some stage is a part of the model.

    The stages of a model share its calls, so those that are kept are recorded again beside the new ones.
    """
    names, notes = list(dict.fromkeys(stage.name for stage in stages)), []
    with writing_dump(path, raw) as writer:
        writer.run, kept = {"seed": seed}, []
        if not replace and (path / MANIFEST).is_file():
            earlier = read_manifest(path)
            kept = [name for name in _stages_in(path, earlier) if name not in names]
            notes = list(_fate(path, earlier, kept, recording))
            if kept:
                _carry_over(writer, path, earlier, kept, with_model=recording is None)
        writer.run["stages"] = [*kept, *names]
        if recording:
            writer.model, writer.run = dict(recording.model), writer.run | dict(recording.run)
            parts = _model_parts(recording, writer.run["stages"])
            recording.record(writer, matcher(pattern for part in parts for pattern in part.upstream))
        with_cases = [stage for stage in stages if isinstance(stage, Stage)]
        for name, declarations in itertools.groupby(with_cases, lambda stage: stage.name):
            say(f"Stage {name}")
            for stage in declarations:
                record_cases(writer, stage, seed)
        if writer.raw and writer.model and not writer.raw.weights:
            notes.append("raw/ lacks the model's weights. To get them, dump one of its stages again.")
    return notes


def _model_parts(recording: Recording, names: Sequence[str]) -> list[ModelStage[Any]]:
    return [stage for stage in recording.stages if isinstance(stage, ModelStage) and stage.name in names]


def _stages_in(path: Path, earlier: Manifest) -> list[str]:
    names = earlier.run.get("stages")
    if not isinstance(names, list):
        raise InputError(f"{path} was written by `port.record`, and would be lost. Either {_ELSEWHERE}.")
    return list(map(str, names))


def _fate(path: Path, earlier: Manifest, kept: Sequence[str], recording: Recording | None) -> Iterator[str]:
    """Refuses to drop stages that were not named. A dump holds one run of the model."""
    other_run = ""
    if recording and earlier.model and (differences := _differences(earlier, recording)):
        other_run = f" of another run, which differs in {', '.join(differences)}"
        if lost := [part.name for part in _model_parts(recording, kept)]:
            raise InputError(
                f"{path} holds {', '.join(lost)}{other_run}. To add to it, give the flags that made it. "
                f"Otherwise {_ELSEWHERE}."
            )
    if replaced := [name for name in _stages_in(path, earlier) if name not in kept]:
        yield f"Replaced the earlier goldens{other_run}: {', '.join(replaced)}."
    if kept:
        yield f"Kept from the earlier dump: {', '.join(kept)}."


def _differences(earlier: Manifest, recording: Recording) -> list[str]:
    before, now = _flat(earlier.run), _flat(json.loads(json.dumps(dict(recording.run))))
    before["weights"], now["weights"] = earlier.model.get("fingerprint"), recording.model["fingerprint"]
    for name, array in recording.inputs.items():
        entry = earlier.tensors.get(tensor_name(INPUTS, 0, f"out.{name}"))
        before[name], now[name] = entry and earlier.stored[entry.key].sha256, checksum(array)
    keys = sorted((before.keys() | now.keys()) - {"stages", "seed", "torch_device"})  # a seed shows in the inputs
    return [key for key in keys if before.get(key) != now.get(key)]


def _flat(run: Mapping[str, Any]) -> dict[str, Any]:
    """With each setting as a key of its own."""
    settings = run.get("settings")
    return {**run, **settings, "settings": None} if isinstance(settings, dict) else dict(run)


def _carry_over(writer: DumpWriter, path: Path, earlier: Manifest, kept: Sequence[str], with_model: bool) -> None:
    """Copies the cases of the stages that are kept and, unless it runs again, all of the model."""
    is_case, is_kept = (matcher(f"{name}/*" for name in names) for names in (_stages_in(path, earlier), kept))
    if (path / "raw").is_dir():
        writer.keep_raw().copy_weights(path, (with_model and earlier.raw_weights) or {})
    arrays = map_arrays(path, earlier.stored, check=True)
    writer.copy(earlier, arrays, lambda module: is_kept(module) or (with_model and not is_case(module)))
    if with_model and earlier.model:
        writer.model, writer.run, writer.peaks = earlier.model, dict(earlier.run), earlier.peaks
