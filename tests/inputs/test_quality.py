import pickle
from dataclasses import replace

import pytest

from port import Settings
from port.errors import InputError
from port.models.lingbot.checkpoint.opening import open_checkpoint
from port.models.lingbot.checkpoint.synth import PRESETS, synthesize
from port.models.lingbot.inputs.clip import check_settings, plan_clip


def rung(settings):
    return settings.max_area, settings.chunk_size, settings.window, settings.sink, settings.clean_pass


@pytest.fixture(scope="module")
def released():
    return synthesize(PRESETS["14b"]).defaults


@pytest.mark.parametrize(
    ("quality", "expected", "size"),
    [
        ("full", (480 * 832, 4, 18, 6, "all"), (832, 464)),
        ("balanced", (270_336, 3, 12, 6, "newest"), (672, 384)),
        ("fast", (184_320, 3, 12, 6, "newest"), (560, 320)),
    ],
)
def test_the_rungs(released, quality, expected, size):
    asked = pickle.loads(pickle.dumps(Settings(quality=quality)))
    for settings in (asked.over(released), replace(released, quality=quality).over(released)):
        assert (rung(settings), settings.shift) == (expected, 10.0)
        assert settings.over(released) == settings
    assert rung(asked) == rung(replace(Settings(quality="fast"), quality=quality)) == expected
    clip = plan_clip(480, 832, 81, asked)
    assert (clip.width, clip.height) == size


def test_a_field_that_is_given_overrides_its_part_even_with_the_published_value(released):
    settings = Settings(quality="fast", window=18, clean_pass="all").over(released)
    assert rung(settings) == (184_320, 3, 18, 6, "all")


def test_the_built_in_world_keeps_its_size(trained_by_default):
    defaults = open_checkpoint().defaults
    assert rung(Settings(quality="fast").over(defaults)) == (defaults.max_area, 3, 12, 6, "newest")
    assert rung(Settings(quality="full").over(defaults)) == rung(defaults)
    assert Settings(quality="fast", max_area=4096).over(defaults).max_area == 4096


def test_a_hybrid_keeps_the_clean_pass_on_all_frames():
    assert Settings(quality="fast").cleans_newest(PRESETS["1.3b"].dit)
    assert not Settings(quality="fast").cleans_newest(PRESETS["tiny"].dit)


@pytest.mark.parametrize("field", ["quality", "clean_pass"])
def test_an_unknown_name_is_refused(field):
    with pytest.raises(InputError, match="'best'"):
        check_settings(Settings(**{field: "best"}))
