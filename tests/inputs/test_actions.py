import numpy as np
import pytest

from port.errors import InputError
from port.models.lingbot.inputs.actions import absolute_poses, action_poses, parse_actions, pitch_after, relative_moves

HALF = 0.5**0.5
SIN, COS = np.sin(np.radians(8)), np.cos(np.radians(8))


def moves(text):
    actions = parse_actions(text)
    return action_poses(actions, len(actions) // 4 + 1)


@pytest.mark.parametrize("text", ["w-2,wl-1,none-1", " W - 2 , L W-01,None-1, ", "w-2 wl-1\nnone-1"])
def test_case_and_spaces_do_not_matter(text):
    assert parse_actions(text) == [{"w"}, {"w"}, {"w", "l"}, set()]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" , ", "no actions"),
        ("w", "'w' is not keys, a dash and a count"),
        ("w-4,16", "'16' is not"),
        ("-4", "is not keys"),
        ("w--4", "is not keys"),
        ("w-1.5", "is not keys"),
        ("w-²", "is not keys"),
        ("w-4,wx-4", "'wx-4' has the key 'x'"),
        ("w-0", "lasts no frames"),
        ("w-999999,s-1", "past 1000000 frames"),
        pytest.param("w-" + "9" * 5000, "9… takes the video past", id="5000 digits"),
    ],
)
def test_bad_text_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse_actions(text)


@pytest.mark.parametrize(
    ("keys", "step", "forward"),
    [
        ("w", (0, 0, 1), (0, 0, 1)),
        ("s", (0, 0, -1), (0, 0, 1)),
        ("a", (-1, 0, 0), (0, 0, 1)),
        ("wd", (HALF, 0, HALF), (0, 0, 1)),
        ("j", (0, 0, 0), (-SIN, 0, COS)),
        ("l", (0, 0, 0), (SIN, 0, COS)),
        ("i", (0, 0, 0), (0, -SIN, COS)),
        ("k", (0, 0, 0), (0, SIN, COS)),
        ("wsadjlik", (0, 0, 0), (0, 0, 1)),
    ],
)
def test_each_key_in_opencvs_axes(keys, step, forward):
    first, move = moves(f"{keys}-4")
    np.testing.assert_array_equal(first, np.eye(4))
    np.testing.assert_allclose([move[:3, 3], move[:3, 2]], [step, forward], atol=1e-7)


def test_a_held_key_is_a_step_of_1_and_a_tap_is_not_scaled_up():
    lengths = np.linalg.norm(moves("wl-4,wdji-8,sk-2,sl-2")[1:, :3, 3], axis=1)
    np.testing.assert_allclose(lengths, 1, atol=1e-7)
    assert moves("w-1,none-3")[1, :3, 3].tolist() == [0, 0, 0.25]


def test_the_camera_stays_on_the_ground_and_upright_and_its_pitch_stops():
    poses = absolute_poses(parse_actions("wi-40,wl-45,dk-99"))
    assert len(poses) == 185
    np.testing.assert_allclose(poses[:, 1, [0, 3]], 0, atol=1e-12)  # no roll, no height
    np.testing.assert_allclose(np.degrees(np.arcsin(-poses[[29, 30, 85, 86, -1], 1, 2])), [58, 60, 60, 58, -60])
    np.testing.assert_allclose(poses[-1, :3, 0], [0, 0, -1], atol=1e-12)  # a quarter turn to the right


def test_relative_and_absolute_poses_agree():
    text = "wi-7,wl-9,aj-3,sk-11,none-2"
    poses = absolute_poses(parse_actions(text))[::4]
    np.testing.assert_allclose(moves(text)[1:], np.linalg.inv(poses[:-1]) @ poses[1:], atol=1e-7)
    assert pitch_after(moves(text), 0) == 2 * (7 - 11)


def test_a_pitch_past_the_stop_does_not_snap_back():
    assert [relative_moves(parse_actions(text), 1, 80)[1] for text in ("none-4", "i-4", "k-4")] == [80, 80, 72]
