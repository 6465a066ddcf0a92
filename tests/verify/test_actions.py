import numpy as np

from port.models.lingbot.inputs.actions import action_poses, parse_actions
from port.verify.reader import open_dump
from tests.live.helpers import CHECKPOINT
from tests.verify.helpers import ORACLE, port, report


def test_the_reference_and_the_port_follow_actions_unscaled(portable, tmp_path):
    actions = "wl-2,i-1"  # a step of 1/2, and a frame of padding
    inputs = ["--image", ORACLE / "cases" / "basic" / "image.png", "--prompt", "a boat", "--max-area", 600]
    port(
        "dump-goldens",
        "plucker",
        "rollout",
        "--checkpoint",
        CHECKPOINT,
        *inputs,
        "--actions",
        actions,
        "-o",
        tmp_path / "d",
    )
    given = np.concatenate([call.inputs[0].array for call in open_dump(tmp_path / "d").matching("plucker")])
    np.testing.assert_array_equal(given, action_poses(parse_actions(actions), 2))
    assert report(tmp_path, "verify", "rollout", "--goldens", tmp_path / "d", "--precision", "f32")["passed"]
