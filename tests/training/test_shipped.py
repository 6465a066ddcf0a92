"""The built-in checkpoint's limits. scripts/test-wheel.sh and the browser's tests run it."""

import pytest

from port.models.lingbot.checkpoint.opening import open_checkpoint
from port.models.lingbot.inputs.trained import Trained, read_trained
from port.resources import shipped
from training.design import HEIGHT, MODEL, SETTINGS, WIDTH
from training.evaluation import count_operations
from training.prompts import WORDS_BY_LOOK


def test_it_takes_at_most_16_mb():
    sizes = [path.stat().st_size for path in shipped("weights/builtin").rglob("*") if path.is_file()]
    assert 0 < sum(sizes) <= 16e6


@pytest.mark.slow
def test_it_is_the_recipes_model_and_takes_at_most_60_gflop_for_29_frames(trained_by_default):
    checkpoint = open_checkpoint()
    assert (checkpoint.config, checkpoint.defaults, checkpoint.defaults.frames) == (MODEL, SETTINGS, 29)
    assert 30e9 < count_operations(checkpoint) <= 60e9  # far fewer would mean that the count misses layers


def test_it_states_the_recipes_size_and_words():
    assert read_trained(shipped("weights/builtin/example")) == Trained(size=(WIDTH, HEIGHT), looks=WORDS_BY_LOOK)
