"""Trained weights to a ported checkpoint, with its tokenizer and example."""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import load_file

from port.models.lingbot.checkpoint import Checkpoint
from port.models.lingbot.checkpoint.ported import save_ported
from port.models.lingbot.inputs.actions import absolute_poses, parse_actions
from port.models.lingbot.inputs.lens import REFERENCE_SIZE
from port.models.lingbot.inputs.trained import TRAINED, Trained
from training.design import FOCAL, HEIGHT, MODEL, SETTINGS, WIDTH
from training.prompts import WORDS_BY_LOOK, text_encoder, tokenizer
from training.recipe import DIT_FILE, VAE_FILE
from training.trials import EXAMPLE, PROMPTS


def export(weights: Path, output: Path) -> Checkpoint:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        tokenizer().save(str(folder / "tokenizer.json"))
        _write_example(folder / "example")
        checkpoint = Checkpoint(
            name="meadow",
            config=MODEL,
            defaults=SETTINGS,
            dit=load_file(weights / DIT_FILE),
            text={name: weight.half().numpy() for name, weight in text_encoder().state_dict().items()},
            vae=load_file(weights / VAE_FILE),
            tokenizer=folder / "tokenizer.json",
            fingerprint="",  # worked out on saving
            example=folder / "example",
        )
        return save_ported(checkpoint, output)


def _write_example(folder: Path) -> None:
    folder.mkdir()
    Image.fromarray(EXAMPLE.rendered()[0]).save(folder / "image.png")
    (folder / "prompt.txt").write_text(PROMPTS[EXAMPLE.looks[0]] + "\n", encoding="utf-8")
    (folder / TRAINED).write_text(Trained(size=(WIDTH, HEIGHT), looks=WORDS_BY_LOOK).model_dump_json(), "utf-8")
    poses = absolute_poses(parse_actions(EXAMPLE.actions)).astype(np.float32)
    lens = np.multiply([FOCAL / WIDTH, FOCAL / HEIGHT, 0.5, 0.5], REFERENCE_SIZE * 2)
    np.save(folder / "poses.npy", poses)
    np.save(folder / "intrinsics.npy", np.tile(lens.astype(np.float32), (len(poses), 1)))
