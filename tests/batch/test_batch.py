import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from port.errors import NonFiniteError
from port.io import write_tensors
from port.io.recipes import read_recipe
from port.io.scratch import files_in
from port.models.lingbot.condition import Condition
from port.models.lingbot.networks.dit import DiT
from port.models.lingbot.world import Rollout
from port.models.t5.encoder import TextEncoder
from tests.batch.conftest import JOB
from tests.cli.harness import run
from tests.live.helpers import CHECKPOINT, PICTURE, PROMPT


def made(result):
    assert result.exit_code == 0, result.output
    return sorted(Path(line.split()[2]).name.rstrip(":") for line in result.stdout.splitlines() if "Wrote" in line)


def test_jobs_give_generates_bytes_and_nothing_is_loaded_or_encoded_twice(batch, monkeypatch):
    def counting(real):
        return lambda self, *arguments, **options: built.update([type(self)]) or real(self, *arguments, **options)

    built = Counter()
    for kind in (DiT, TextEncoder, Condition):
        monkeypatch.setattr(kind, "__init__", counting(kind.__init__))
    second = {"output": "deep/b.mp4", "seed": 3.0, "actions": ["wl", "wl", ""], "fov": 60, "noise": None}
    result = batch({"output": "a.gif"}, "", second, encoding="utf-8-sig", newline="\r\n")
    assert made(result) == ["a.gif", "b.mp4"]
    assert f"[2/2] Wrote {Path('out/deep/b.mp4')}:" in result.stdout
    assert built == {DiT: 1, TextEncoder: 1, Condition: 1}
    flags = ["--image=in/a.png", f"--prompt={PROMPT}", "--max-area=600", "--chunk-size=1", "--timestep-indices=0"]
    run("generate", "--checkpoint", CHECKPOINT, *flags, "--seed=3", "--actions=wl-2", "--fov=60", "-o", "b.mp4")
    assert Path("b.mp4").read_bytes() == Path("out/deep/b.mp4").read_bytes()


def test_a_rerun_makes_only_what_changed_or_is_missing(batch):
    draws = {"initial": np.zeros((16, 1, 2, 4), "f4"), "renoise": np.zeros((1, 0, 16, 1, 2, 4), "f4")}
    write_tensors(Path("in/noise"), draws)
    Image.fromarray(PICTURE).save("in/b.png")
    jobs = {
        "same.mp4": {"prompt": "-a\u2028b"},
        "random.gif": {"seed": -1},
        "picture.mp4": {"image": "b.png"},
        "noise.mp4": {"noise": "noise"},
        "cut.npy": {},
        "latents.mp4": {"save_latents": "latents"},
    }

    def again():
        return batch(*({"output": name, "frames": 1, **job} for name, job in jobs.items()))

    assert made(again()) == sorted(jobs)
    assert read_recipe("out/same.mp4")["prompt"] == "-a\u2028b"
    assert again().stdout == "0 made, 6 skipped as finished, 0 failed.\n"
    Image.fromarray(PICTURE[::-1]).save("in/b.png")
    jobs["noise.mp4"] = {}
    Path("out/cut.npy").write_bytes(Path("out/cut.npy").read_bytes()[:-9])
    Path("out/latents").unlink()
    assert made(again()) == ["cut.npy", "latents.mp4", "noise.mp4", "picture.mp4"]


def test_a_failed_job_leaves_nothing_and_does_not_stop_the_rest(batch, monkeypatch):
    def failing(rollout, simulation, index, pose, real=Rollout._chunk):
        if index and rollout.recipe["seed"] == 1:
            raise NonFiniteError("DiT: not finite.")
        return real(rollout, simulation, index, pose)

    monkeypatch.setattr(Rollout, "_chunk", failing)
    result = batch({"output": "a.mp4", "seed": 1, "save_latents": "a"}, {"output": "b.mp4"})
    assert (result.exit_code, files_in(Path("out"))) == (1, ["b.mp4"])
    assert "line 1: DiT: not finite." in result.stderr
    assert "1 made, 0 skipped as finished, 1 failed." in result.stdout


@pytest.mark.parametrize(
    "faults",
    [
        [
            ("{'output': 'b.mp4'}", "not JSON"),
            ('["b.mp4"]', "not a JSON object"),
            ('{"output": "b.mp4", "seed": 1, "seed": 2}', "seed is given 2 times"),
            ({"output": "b.mp4", "max-area": 600}, "max_area is given 2 times"),
            ({}, "no output"),
            ({"output": "b.mp4", "promt": "x"}, "Did you mean prompt?"),
            ({"output": "b.mp4", "precision": "f32"}, "holds for all jobs"),
            ({"output": "b.mp4", "seed": True}, "seed is true"),
            ({"output": "b.mp4", "seed": 1.5}, "not a valid integer"),
            ({"output": "b.mp4", "prompt": ["x"]}, "prompt is"),
            ({"output": "b\0.mp4"}, "no name of a file"),
            ({"output": "../b.mp4"}, "lies outside"),
        ],
        [
            ({"output": "b.mp4", "image": "missing.png"}, "missing.png"),
            ({"output": "c.mp4", "actions": "q-4"}, "the key 'q'"),
            ({"output": "d.mp4", "window": 1}, "cannot hold"),
        ],
        [
            ({"output": "./a.mp4"}, "also an output of line 1"),
            ({"output": "b.avi"}, "Cannot tell the format"),
            ({"output": "mine.gif"}, "an input of this batch"),
        ],
    ],
    ids=["lines", "inputs", "outputs"],
)
def test_all_jobs_are_checked_before_any_runs(batch, faults):
    Path("out").mkdir()
    Image.fromarray(PICTURE).save("out/mine.gif")
    last = json.dumps(JOB | {"output": "z.mp4", "image": "../out/mine.gif"})
    result = batch({"output": "a.mp4"}, "", *(job for job, _ in faults), last)
    assert (result.exit_code, files_in(Path("out"))) == (2, ["mine.gif"])
    lines = [line for line in result.stderr.splitlines() if "jobs.jsonl" in line]
    for number, (line, (_, message)) in enumerate(zip(lines, faults, strict=True), 3):
        assert f"line {number}: " in line
        assert message in line
