"""A very small release on disk, and the commands that read it."""

import json
import shutil
from pathlib import Path

import gguf
import numpy as np
from click.testing import CliRunner

from port.cli import main
from port.config import DiTConfig, ModelConfig, TextConfig, VaeConfig
from port.files import read_tensors, write_tensors
from port.models.lingbot.checkpoint.opening import open_checkpoint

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
    for word in words:
        assert word in message
    assert set(Path().iterdir()) == before


def take_dit(release):
    """Removes the DiT from a release, and returns its tensors."""
    tensors = {name: np.array(tensor) for name, tensor in read_tensors(release / DIT).items()}
    shutil.rmtree(release / "transformers")
    return tensors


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
