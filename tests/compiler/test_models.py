"""Whole models from transformers and diffusers. `make models` verifies all those of examples/models.py."""

import pytest

import port
from examples import models, tutorial


@pytest.mark.parametrize(
    "build",
    [models.wan, lambda: models.gpt2(8, trained=False, n_layer=1, n_embd=32, n_head=2, vocab_size=99)],
    ids=["wan", "gpt2"],
)
def test_a_model_compiles_and_verifies(build, portable_device):
    proof = port.compile(*build(), device=portable_device).verify()
    assert proof.passed and not proof.report.suspicious, str(proof)


def test_the_tutorials_kernel_is_right_and_is_one_dispatch(portable_device):
    model, _, inputs = models.sana_wm()
    layer, x = model.blocks[0].attn.conv_k, inputs["hidden_states"].reshape(1, 6, 64)
    program = port.compile(layer, (x, 3), device=portable_device, overrides={"*": tutorial.short_conv})
    assert program.verify().passed
    assert [each.kernel for each in program.profile().dispatches].count(str(tutorial.KERNEL)) == 1
