import numpy as np
import pytest

from port.models.lingbot.inputs.actions import action_poses, parse_actions
from port.play.steering import Steering


class Hands:
    def __init__(self):
        self.now = 0.0
        self.steering = Steering(lambda: self.now)

    def hold(self, keys, seconds):
        self.steering.hold(keys)
        self.now += seconds

    def chunks(self, count):
        return np.concatenate([self.steering.take(4) for _ in range(count)])


@pytest.fixture
def hands():
    return Hands()


def assert_same(moves, actions):
    np.testing.assert_allclose(moves, action_poses(parse_actions(actions), len(moves) + 1)[1:], atol=1e-6)


@pytest.mark.parametrize("keys", ["w", "sa", "j", "l", "wdli", "akj", "wsjl"])
def test_held_keys_give_the_poses_of_the_same_actions(hands, keys):
    hands.hold(keys, 1)
    assert_same(hands.chunks(3), f"{keys}-48")  # which is past the limit of pitch


@pytest.mark.parametrize(("seconds", "actions"), [(0.001, "j-4"), (0.5, "j-8"), (19, "j-16")])
def test_a_press_between_chunks_counts_once_for_as_long_as_it_lasted(hands, seconds, actions):
    hands.hold("j", seconds)
    hands.hold("", 0.1)
    assert_same(hands.chunks(2), actions)


def test_taps_add_up_and_outlast_a_chunk_that_cannot_be_steered(hands):
    for keys in ["l", "", "lw", ""]:
        hands.hold(keys, 0.05)
    assert hands.steering.take(0).shape == (0, 4, 4)
    assert_same(hands.chunks(1), "l-4,lw-4")


def test_a_tap_during_which_a_chunk_begins_is_still_a_tap(hands):
    hands.hold("l", 0.05)
    first = hands.chunks(1)
    hands.hold("", 1)
    assert_same(np.concatenate([first, hands.chunks(1)]), "none-12,l-4")


@pytest.mark.parametrize(("right", "up", "actions"), [(64, 0, "wl-32,w-16"), (-32, 32, "wji-16,w-32")])
def test_the_mouse_turns_as_keys_do_and_no_faster(hands, right, up, actions):
    hands.hold("w", 1)
    hands.steering.look(right, up)
    assert_same(hands.chunks(3), actions)


def test_small_mouse_movements_are_kept_and_the_horizon_stays_level(hands):
    for right, up in [(0.7, 10.1), (0.6, 0), (float("nan"), 1), (1, float("inf"))]:
        hands.steering.look(right, up)
    pose = np.linalg.multi_dot(list(hands.chunks(2)))
    x, y, z = pose[:3, 2]
    assert np.degrees([np.arctan2(x, z), np.arcsin(-y)]) == pytest.approx([1.3, 10.1], abs=1e-4)
    assert pose[1, 0] == pytest.approx(0, abs=1e-6)


def test_a_release_leaves_nothing_to_do_and_a_restart_levels_the_camera(hands):
    hands.hold("i", 1)
    hands.chunks(1)
    hands.hold("w", 1)
    hands.hold("j", 1)
    hands.steering.look(5, 5)
    hands.steering.release()
    assert_same(hands.chunks(1), "none-16")
    hands.hold("w", 1)
    hands.steering.restart()
    assert_same(hands.chunks(1), "w-16")


def tap(hands, keys):
    for key in keys:
        hands.hold(key, 0.05)
        hands.hold("", 0.05)


def test_taps_take_their_turns_over_as_many_chunks_as_they_need(hands):
    tap(hands, "jlwwwww")
    first = hands.chunks(1)
    assert hands.steering.queued == list("jlwwwww")
    hands.steering.mark_shown()
    assert hands.steering.queued == list("www")
    assert_same(np.concatenate([first, hands.chunks(2)]), "j-4,l-4,w-20")
    assert hands.steering.queued == []


def test_a_tap_that_is_still_down_waits_behind_those_before_it(hands):
    tap(hands, "llll")
    hands.hold("l", 0.05)
    first = hands.chunks(1)
    hands.hold("", 0.05)
    assert_same(np.concatenate([first, hands.chunks(1)]), "l-20")


def test_a_tap_while_a_key_is_held_goes_with_it(hands):
    for keys in ["w", "wl", "w"]:
        hands.hold(keys, 0.1)
    assert_same(hands.chunks(1), "wl-4,w-12")


def test_what_is_queued_can_be_cancelled(hands):
    tap(hands, "ww")
    hands.steering.look(5, 0)
    assert hands.steering.queued == ["w", "w", "mouse"]
    hands.steering.cancel()
    assert_same(hands.chunks(1), "none-16")
