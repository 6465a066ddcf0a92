from dataclasses import replace

import numpy as np
import pytest

from port import Settings
from port.gpu.dry import CompilingDevice
from port.models.lingbot.checkpoint.synth import PRESETS, synthesize
from port.models.rehearsal import Run, _act, compile_ahead
from port.models.simulation import Networks, Start
from port.nn.placement import Placement


@pytest.mark.parametrize(("precision", "ssm_blocks"), [("f16", ()), ("f16", (0, 1)), ("int8", (3,))])
def test_a_few_blocks_and_chunks_meet_every_kernel_of_the_run(portable_device, monkeypatch, precision, ssm_blocks):
    met = []

    def note(kernel, tensors, params, given, fixed):
        types = {name: tensor and tensor.dtype for name, tensor in tensors.items()}
        met.append(repr((kernel, given, types, [params[name] for name in fixed])))

    monkeypatch.setattr(portable_device, "_pipeline", note)
    tiny = PRESETS["tiny"]
    config = replace(tiny, dit=replace(tiny.dit, layers=6, ssm_blocks=ssm_blocks))
    checkpoint, settings = synthesize(config), Settings(chunk_size=2, window=4, sink=1)
    start = Start(np.zeros((48, 80, 3), np.uint8), np.zeros(9, np.int32), np.ones(4), 48, 80, 10)
    compile_ahead(Networks(checkpoint, portable_device, precision), start, settings)
    ahead = set(met)
    met.clear()
    _act(Run(checkpoint, portable_device, precision, start, settings), CompilingDevice(portable_device), Placement())
    assert set(met) == ahead
    assert len(ahead) > 20
