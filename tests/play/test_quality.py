import pytest

from port import Settings
from port.models.lingbot.checkpoint.opening import open_checkpoint
from port.play.measuring import Choice, Measured, Remembered
from port.play.quality import Ladder, Worlds
from tests.live.helpers import CHECKPOINT, PROMPT, SETTINGS
from tests.live.helpers import PICTURE as SMALL_PICTURE
from tests.play.cards import Card, ladder_of
from tests.play.client import client_of
from tests.play.harness import PICTURE, served

CHOICES = [Choice(quality, precision) for quality in ("full", "balanced", "fast") for precision in ("f16", "int8")]


def chosen(ladder):
    ladder.begin(PICTURE, "day")
    return Choice(**ladder.describe()["chosen"])


@pytest.mark.parametrize(
    ("rates", "best"),
    [
        ([40, 50, 80, 90, 100, 120], "full in f16"),
        ([12, 18, 25, 35, 40, 60], "full in int8"),
        ([7, 11, 18, 25, 28, 40], "balanced in f16"),
        ([0, 0, 0, 19, 30, 40], "balanced in int8"),
        ([3, 5, 7, 11, 12, 18], "fast in int8"),
        ([1, 1, 2, 1, 4, 3], "fast in f16"),
        ([0, 0, 0, 0, 0, 3], "fast in int8"),
    ],
)
def test_auto_takes_the_best_that_holds_the_rate_and_fits_or_else_the_quickest(rates, best):
    assert str(chosen(ladder_of(Card(dict(zip(CHOICES, rates, strict=True)))))) == best


def test_auto_measures_once_for_each_gpu_until_it_is_asked_again():
    card = Card({Choice("fast", "int8"): 20})
    assert chosen(ladder_of(card)) == Choice("fast", "int8")
    assert {choice.quality for choice in card.started} == {"fast", "balanced"}

    card.started, card.rates, ladder = [], dict.fromkeys(CHOICES, 50), ladder_of(card)
    assert [chosen(ladder)] == card.started == [Choice("fast", "int8")]
    assert chosen(ladder_of(Card(card.rates))) == Choice("full", "f16")
    ladder.ask("auto", "auto", measure_again=True)
    assert chosen(ladder) == chosen(ladder_of(card)) == Choice("full", "f16")


def test_a_measurement_that_cannot_be_stored_only_costs_time(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLDPORT_CACHE", str(tmp_path))
    remembered, measured = Remembered("a card"), Measured(Choice("fast", "f16"), 20.0)
    remembered.write(measured)
    assert remembered.read() == measured
    [file] = (tmp_path / "play").iterdir()
    file.unlink()
    file.mkdir()  # unwritable even for root
    remembered.write(measured)
    assert remembered.read() is None


def test_what_is_given_is_kept():
    card = Card({Choice("fast", "int8"): 20})
    assert [chosen(ladder_of(card, quality="balanced"))] == card.started == [Choice("balanced", "f16")]
    assert chosen(ladder_of(card, "f16")) == Choice("fast", "f16")


def test_auto_leaves_the_built_in_world_as_it_was_trained(trained_by_default):
    assert chosen(ladder_of(Card({Choice("fast", "f16"): 50}, open_checkpoint().defaults))).quality == "full"


def test_a_change_starts_the_world_again_and_an_unknown_name_ends_the_connection(tmp_path):
    ladder = ladder_of(card := Card({}), quality="fast")
    with served(tmp_path, ladder.begin, ladder=ladder) as server, client_of(server.url) as client:
        stream = client.connect()
        stream.more()
        stream.send("quality", quality="full", precision="int8")
        assert len(stream.more()) == 5
        assert card.started == [Choice("fast", "f16"), Choice("full", "int8")]
        stream.send("quality", quality="best", precision="auto")
        assert stream.close_code() == 1003


def test_another_precision_takes_the_place_of_the_first_on_the_gpu(portable_device):
    gpu = portable_device.twin()
    ladder = Ladder(Worlds(open_checkpoint(CHECKPOINT), gpu), SETTINGS.over(Settings()), "f16", 0, None)
    held = []
    for precision in ("f16", "f32", "f16"):
        ladder.ask("full", precision, measure_again=False)
        assert ladder.begin(SMALL_PICTURE, PROMPT).recipe["precision"] == precision
        held.append(gpu.memory.held)
    assert held[2] == held[0] < held[1]
