"""Writes a checkpoint in upstream's own layout, for testing `port convert` and other ports without a download."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

from port.checkpoint.disk import Need, require_space
from port.checkpoint.pth import write_pth
from port.checkpoint.shards import Progress, cut, write_shards
from port.checkpoint.tensor_files import INDEX, read_files
from port.checkpoint.weights import Entries, entries_of, size_of
from port.io import replacing_folder
from port.io.ownership import SYNTHETIC
from port.io.scratch import files_in
from port.models.lingbot.checkpoint import Checkpoint
from port.models.lingbot.checkpoint.dit import INPUT_CHANNELS, TIME_FEATURES
from port.models.lingbot.checkpoint.layout import UPSTREAM_NAMES
from port.models.lingbot.checkpoint.synth import PRESETS
from port.models.lingbot.config import TEXT_ROWS, DiTConfig
from port.models.wan_vae.config import LATENT_CHANNELS

_DIT = "transformers"
_SHARD_BYTES = 10**10
_SHARDS_OF_1_3B = 6
_SPECIAL_TOKENS = {"pad_token": "<pad>", "eos_token": "</s>", "bos_token": "<s>", "unk_token": "<unk>"}


def save_upstream(checkpoint: Checkpoint, output: Path, progress: Progress | None = None) -> None:
    """The 1.3B DiT is laid out like its release: six shards and no config.json. Others are like the 14B release."""
    parts = {part: entries_of(weights, checkpoint.name) for part, weights in checkpoint.parts.items()}
    with replacing_folder(output, SYNTHETIC) as folder:
        size = sum(map(size_of, parts.values())) + size_of(parts["text"])  # the text encoder is written twice
        require_space([Need("the checkpoint", output, size)])
        (folder / _DIT).mkdir()
        dit = _lay_out_dit(checkpoint.config.dit, parts["dit"], folder / _DIT)
        staged = {part: cut(parts[part], part) for part in ("text", "vae")}
        write_shards(folder, dit | staged["text"] | staged["vae"], progress)
        for part, files in staged.items():
            _repack([folder / file for file in files], folder / UPSTREAM_NAMES[part])
        tokenizer = folder / UPSTREAM_NAMES["tokenizer"]
        tokenizer.parent.mkdir(parents=True)
        shutil.copyfile(checkpoint.tokenizer, tokenizer)
        _write_json(
            tokenizer.with_name("tokenizer_config.json"),
            {"tokenizer_class": "PreTrainedTokenizerFast", **_SPECIAL_TOKENS},
        )
        manifest = {"format": SYNTHETIC.format, "name": checkpoint.name, "trained": False, "files": files_in(folder)}
        _write_json(folder / SYNTHETIC.manifest, manifest)


def _lay_out_dit(config: DiTConfig, entries: Entries, folder: Path) -> dict[str, Entries]:
    """Writes the DiT's JSON files, and returns the shards that are still to be written."""
    if config == PRESETS["1.3b"].dit:
        stem, count = "model", _SHARDS_OF_1_3B
    else:
        stem, count = "diffusion_pytorch_model", -(-size_of(entries) // _SHARD_BYTES)
        _write_json(folder / "config.json", _config_json(config))
    if count == 1:
        return {f"{_DIT}/{stem}.safetensors": entries}
    shards = cut(entries, stem, count)
    weight_map = {name: file for file, shard in shards.items() for name in shard}
    index = {"metadata": {"total_size": size_of(entries)}, "weight_map": weight_map}
    _write_json(folder / f"{stem}.safetensors{INDEX}", index)
    return {f"{_DIT}/{file}": shard for file, shard in shards.items()}


def _config_json(config: DiTConfig) -> dict[str, object]:
    return {
        "_class_name": "WanModelFast",
        "model_type": "i2v",
        "dim": config.dim,
        "ffn_dim": config.ffn_dim,
        "num_heads": config.heads,
        "num_layers": config.layers,
        "in_dim": INPUT_CHANNELS,
        "out_dim": LATENT_CHANNELS,
        "freq_dim": TIME_FEATURES,
        "text_len": TEXT_ROWS,
        "eps": 1e-6,
        **({"ssm": asdict(config.ssm)} if config.ssm else {}),
    }


def _repack(shards: list[Path], path: Path) -> None:
    """`torch.save` wants every tensor at once, so it is given mapped files instead of 11 GB of memory."""
    write_pth(path, {name: entry.load() for name, entry in read_files(shards).items()})
    for shard in shards:
        shard.unlink()


def _write_json(path: Path, document: object) -> None:
    path.write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")
