"""Untrained checkpoints of any size, for running the whole pipeline without a download."""

from functools import partial
from pathlib import Path

import numpy as np
import numpy.typing as npt

from port.checkpoint.cache import cached
from port.checkpoint.weights import Entry, LazyWeights
from port.dtypes import DTYPES
from port.io.checksums import key_of
from port.models.lingbot.checkpoint import Checkpoint
from port.models.lingbot.checkpoint.draws import draw
from port.models.lingbot.checkpoint.example import write_example, write_tokenizer
from port.models.lingbot.checkpoint.model import COMPONENTS, published_defaults
from port.models.lingbot.config import DiTConfig, ModelConfig, Settings
from port.models.mamba.config import SsmConfig
from port.models.t5.config import TextConfig
from port.models.wan_vae.config import VaeConfig

RECIPE = 1  # raise it when the weights, tokenizer or example change, so that cached copies are made again

_UMT5_XXL = TextConfig(vocab=256384, dim=4096, heads=64, head_dim=64, ffn_dim=10240, layers=24)
_TINY_SSM = SsmConfig(state=16, groups=2, head_dim=64, conv=4, expand=2)
_TINY_DEFAULTS = Settings(max_area=4200, frames=29, chunk_size=2, window=5, sink=1).over(Settings())

PRESETS: dict[str, ModelConfig] = {
    "tiny": ModelConfig(
        DiTConfig(dim=256, ffn_dim=384, layers=2, text_dim=64, ssm=_TINY_SSM, ssm_blocks=(1,)),
        TextConfig(vocab=400, dim=64, heads=4, head_dim=16, ffn_dim=128, layers=2),
        VaeConfig(dim=8),
    ),
    "1.3b": ModelConfig(DiTConfig(dim=1536, ffn_dim=8960, layers=30, text_dim=4096), _UMT5_XXL, VaeConfig(dim=96)),
    "14b": ModelConfig(DiTConfig(dim=5120, ffn_dim=13824, layers=40, text_dim=4096), _UMT5_XXL, VaeConfig(dim=96)),
}


def synthesize(config: ModelConfig, seed: int = 0, dtype: npt.DTypeLike = np.float32) -> Checkpoint:
    """Seeded weights that are drawn when they are read.

    `dtype` is the DiT's; the text encoder is bf16 and the VAE f32, as in the releases. Nothing is drawn here, so
    the fingerprint is that of the recipe; a saved copy has the hash of its weights instead.
    """
    dtypes = {"dit": np.dtype(dtype), "text": DTYPES["bf16"], "vae": DTYPES["f32"]}
    preset = next((name for name, known in PRESETS.items() if known == config), "custom")
    name = f"synth-{preset}"
    parts = {
        part: LazyWeights(
            {
                tensor: Entry(shape, dtypes[part], partial(draw, config, part, tensor, shape, dtypes[part], seed), name)
                for tensor, shape in COMPONENTS[part].shapes(getattr(config, part)).items()
            }
        )
        for part in dtypes
    }
    vocab = config.text.vocab
    extras = cached(f"synth-{RECIPE}-{vocab}", key_of(RECIPE), partial(_write_extras, vocab), _find_extras)
    return Checkpoint(
        name=name,
        config=config,
        defaults=_TINY_DEFAULTS if preset == "tiny" else published_defaults(config),
        dit=parts["dit"],
        text=parts["text"],
        vae=parts["vae"],
        tokenizer=extras / "tokenizer.json",
        fingerprint=key_of(RECIPE, config, seed, dtypes["dit"].name),
        example=extras / "example",
    )


def _write_extras(vocab: int, folder: Path) -> None:
    write_tokenizer(folder / "tokenizer.json", vocab)
    write_example(folder / "example")


def _find_extras(folder: Path) -> Path:
    for name in ("tokenizer.json", "example/image.png"):
        (folder / name).stat()  # raises if a cache cleaner took it, and the folder is made again
    return folder
