"""A very small release on disk, and the commands that read it."""

import json
import os
import re
import shutil
from pathlib import Path

import gguf
import numpy as np
from click.testing import CliRunner

from port.checkpoint.pth import to_numpy
from port.checkpoint.weights import Entry
from port.cli import main
from port.io import read_tensors, write_tensors
from port.models.lingbot.checkpoint.opening import open_checkpoint
from port.models.lingbot.config import DiTConfig, ModelConfig
from port.models.t5.checkpoint import T5_ENCODER
from port.models.t5.config import TextConfig
from port.models.wan_vae.config import VaeConfig

ROOT = Path(__file__).parents[2]
ORACLE = ROOT / "golden/upstream/checkpoint"
SMALL = ModelConfig(DiTConfig(128, 32, 2, 32), TextConfig(224, 32, 2, 16, 64, 2), VaeConfig(2))

DIT = "transformers/diffusion_pytorch_model.safetensors"
CONFIG = "transformers/config.json"
TEXT = "models_t5_umt5-xxl-enc-bf16.pth"
VAE = "Wan2.1_VAE.pth"
TOKENIZER = "google/umt5-xxl/tokenizer.json"
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12345\n"


def port(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def convert(source, *flags):
    """`port convert` into ./out, opened."""
    result = port("convert", source, *flags, "-o", "out")
    assert result.exit_code == 0, result.output
    return open_checkpoint(Path("out").resolve())


def assert_refused(source, *words, flags=()):
    """`port convert` gives one line with these words and status 2, and leaves nothing behind."""
    before = set(Path().iterdir())
    result = port("convert", source, *flags, "-o", "out")
    assert result.exit_code == 2, result.output
    assert result.stderr.count("Error: ") == 1
    message = result.stderr.partition("Error: ")[2]
    assert message.count("\n") == 1
    assert "damaged" in message or "truncated" in message or not re.search("Download.* again", message)
    for word in words:
        assert word in message
    assert set(Path().iterdir()) == before


def take_dit(release):
    """Removes the DiT from a release, and returns its tensors."""
    tensors = {name: np.array(tensor) for name, tensor in read_tensors(release / DIT).items()}
    shutil.rmtree(release / "transformers")
    return tensors


def replace_tensors(path, tensors):
    """As another program would: worldport itself never writes over weights."""
    write_tensors(new := path.with_name("new"), tensors)
    new.replace(path)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def write_shards(folder, tensors, stem="model", index=True, count=3):
    weight_map = {
        name: f"{stem}-{1 + position % count:05}-of-{count:05}.safetensors" for position, name in enumerate(tensors)
    }
    for file in set(weight_map.values()):
        write_tensors(folder / file, {name: tensors[name] for name in tensors if weight_map[name] == file})
    if index:
        (folder / f"{stem}.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))


def write_gguf(path, tensors, kind="F32"):
    """Matrices get the type `kind`; norms and position tables stay f32, as llama.cpp leaves them."""
    writer = gguf.GGUFWriter(path, "t5encoder")
    writer.add_token_list(["<pad>", "</s>"])
    for name, tensor in tensors.items():
        quantization = gguf.GGMLQuantizationType[kind if tensor.ndim == 2 and tensor.shape[1] >= 32 else "F32"]
        writer.add_tensor(name, gguf.quantize(tensor.astype(np.float32), quantization), raw_dtype=quantization)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def flip_a_bit(path):
    """In place, leaving the size and the time of modification as they were."""
    before, data = path.stat(), bytearray(path.read_bytes())
    data[-4] ^= 1
    with path.open("r+b") as file:
        file.write(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def text_encoder_of(model):
    """The config and weights that we read from a T5 of `transformers`."""
    stored = {name: Entry.of(to_numpy(tensor), "model") for name, tensor in model.state_dict().items()}
    network = T5_ENCODER.read(stored, "model")
    return network.config, network.weights
