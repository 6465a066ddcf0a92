import json
from pathlib import Path

import torch
from click.testing import CliRunner
from torch import nn

from port.cli import main
from port.models.lingbot.stages import STAGES
from port.verify.recording import record
from port.verify.stage import ModelStage

ORACLE = Path(__file__).parents[2] / "golden" / "upstream"
MODEL_STAGES = [stage.name for stage in STAGES if isinstance(stage, ModelStage)]


def port(*args, status=0):
    """Runs a command in this process and returns all that it printed."""
    result = CliRunner().invoke(main, [str(arg) for arg in args], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def report(tmp_path, *args, status=0):
    port(*args, "--json", tmp_path / "report.json", status=status)
    return json.loads((tmp_path / "report.json").read_text())


class Toy(nn.Module):
    """Calls one layer twice, changes a tensor in place, has a weight of its own and returns a nested result."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed = nn.Linear(6, 16)
        self.shift = nn.Parameter(torch.randn(16))
        self.body = nn.Sequential(nn.Linear(16, 16), nn.ReLU(inplace=True), nn.LayerNorm(16))

    def forward(self, x, *, scale=1.0):
        hidden = self.body(self.embed(x) + self.shift)
        return {"logits": scale * self.body(hidden), "extras": (hidden, hidden.argmax(-1))}


def record_toy(folder, model=None, **options):
    model = (model or Toy()).eval()
    x = torch.randn(1, 5, 6, generator=torch.Generator().manual_seed(1))
    with record(model, folder, **options):
        model(x, scale=2.0)
    return folder
