import json
from pathlib import Path

import pytest
from PIL import Image

from tests.cli.harness import run
from tests.conftest import device_for
from tests.live.helpers import CHECKPOINT, PICTURE, PROMPT

JOB = {"image": "a.png", "prompt": PROMPT, "actions": "w-4", "max_area": 600, "chunk_size": 1, "timestep_indices": [0]}


@pytest.fixture
def batch(tmp_path, monkeypatch):
    """Runs jobs, each given as what it adds to `JOB` or as its line, from in/jobs.jsonl into out/."""

    def go(*jobs, flags=(), encoding="utf-8", newline="\n"):
        lines = [job if isinstance(job, str) else json.dumps(JOB | job, ensure_ascii=False) for job in jobs]
        Path("in/jobs.jsonl").write_text("\n".join(lines), encoding, newline=newline)
        return run("batch", "in/jobs.jsonl", "-o", "out", "--checkpoint", CHECKPOINT, "--runtime", "wgpu", *flags)

    monkeypatch.setattr("port.models.lingbot.world.open_device", lambda *_: device_for("portable").twin())
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    Image.fromarray(PICTURE).save("in/a.png")
    return go
