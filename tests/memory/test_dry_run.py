from dataclasses import replace

import numpy as np
import pytest

from port import Settings
from port.gpu.dry import dry_device
from port.models.lingbot.checkpoint.synth import PRESETS, synthesize
from port.models.lingbot.dry_run import Run
from port.models.lingbot.simulation import Start


@pytest.mark.parametrize(("precision", "ssm_blocks"), [("f16", ()), ("f16", (0, 1)), ("int8", (3,))])
def test_the_warm_up_meets_every_kernel_and_nearly_every_buffer(portable_device, monkeypatch, precision, ssm_blocks):
    met = []

    def note(dispatch):
        types = {name: tensor and tensor.dtype for name, tensor in dispatch.tensors.items()}
        met.append(repr((dispatch.kernel, dispatch.defines, types, [dispatch.params[name] for name in dispatch.fixed])))

    monkeypatch.setattr(portable_device, "submit", note)
    tiny = PRESETS["tiny"]
    config = replace(tiny, dit=replace(tiny.dit, layers=4, ssm_blocks=ssm_blocks))
    checkpoint, settings = synthesize(config), Settings(chunk_size=2, window=4, sink=1)
    start = Start(np.zeros((48, 80, 3), np.uint8), np.zeros(9, np.int32), np.ones(4), 48, 80, 10)
    run = Run(checkpoint, portable_device, precision, start, settings)
    brief = run.warm_up()
    ahead = set(met)
    met.clear()
    full = run._act(dry_device(portable_device), (), brief=False)
    assert set(met) == ahead
    assert len(ahead) > 20
    assert (brief.start_peak, brief.items) == (full.start_peak, full.items)
    assert 127 / 128 * full.steps_peak < brief.steps_peak <= full.steps_peak
