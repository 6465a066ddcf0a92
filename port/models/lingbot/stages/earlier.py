"""Dumps from before int8's noise was measured. They hold their run's inputs, so it can be measured now."""

import logging
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from port.models.lingbot.checkpoint import Checkpoint
from port.models.lingbot.inputs.actions import ActionPath, read_actions
from port.models.lingbot.inputs.camera import CameraPath
from port.models.lingbot.inputs.lens import Lens
from port.models.lingbot.inputs.scene import Scene
from port.models.lingbot.request import Job
from port.models.lingbot.stages.chains import stored_inputs
from port.models.lingbot.stages.dumping import ModelRun, prepare
from port.models.lingbot.stages.session import lacks_int8_noise, settings_of
from port.verify.dump import Dump
from port.verify.dumping import dump_goldens
from port.verify.reader import open_dump
from port.verify.stage import AnyStage, ModelStage

logger = logging.getLogger(__name__)


def with_int8_tolerances(dump: Dump, checkpoint: Checkpoint, stages: Sequence[AnyStage]) -> Dump:
    """Takes the place of `dump` for these stages. Its goldens, its other tolerances and its files stay as they are."""
    if not (dump.model and lacks_int8_noise(dump)):
        return dump
    logger.info("%s has no tolerances for int8, so PyTorch measures them now. A new dump would hold them.", dump.path)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder, parts = Path(name), [stage for stage in stages if isinstance(stage, ModelStage)]
        dump_goldens(folder / "dump", parts, prepare(_run_of(dump, checkpoint, folder)))
        measured = {key: golden.tolerances for key, golden in open_dump(folder / "dump", check=False).tensors.items()}
    for golden in dump.tensors.values():
        own, new = golden.tolerances, measured.get(golden.name, {})
        tolerances = {mode: {**new.get(mode, {}), **own.get(mode, {})} for mode in {*own, *new}}
        golden.call.tensors[golden.slot] = replace(golden, tolerances=tolerances)
    return replace(dump, model={**dump.model, "quantized_noise": True})


def _run_of(dump: Dump, checkpoint: Checkpoint, folder: Path) -> ModelRun:
    image, poses, intrinsics, noise = stored_inputs(dump, folder)
    actions = dump.run.get("actions")
    camera = CameraPath(poses, Lens(intrinsics)) if actions is None else ActionPath(read_actions(actions), intrinsics)
    job = Job(Scene(image, dump.run["prompt"], camera), settings_of(dump, checkpoint), noise=noise)
    blocks, chunks, steps = (",".join(map(str, dump.run[key])) for key in ("blocks", "chunks", "steps"))
    return ModelRun(checkpoint, job, blocks=blocks, chunks=chunks, steps=steps)
