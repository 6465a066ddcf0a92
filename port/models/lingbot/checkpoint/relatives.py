"""Tells v1 and causal-pretrain from causal-fast. They have the same tensors, but would make a wrong video here.

So only names can tell: those of the file, its folders and its repository, and the class in its config.json.
"""

import re
from collections.abc import Sequence
from pathlib import PurePath

from port.checkpoint.components import Stated
from port.checkpoint.folders import Folder
from port.checkpoint.stores import Store
from port.errors import CheckpointError
from port.models.lingbot.checkpoint.dit import SUPPORTED

RELATIVES_FOLDERS = ("high_noise_model", "low_noise_model", "transformer_causal")

_V1 = "LingBot-World v1 or Wan 2.2, which is not causal"
_PRETRAIN = "LingBot-World v2 causal-pretrain, which needs another sampler"
_OURS = r"causal.?fast"
_RELATIVES = {
    r"(high|low).?noise|(^|[^a-z])base.(cam|act)\b|lingbot.?world.?(base|v1(?![0-9]))": _V1,
    r"causal.?pre.?train|transformer.causal|lingbot.*pre.?train(?!ed)": _PRETRAIN,
}
_RELATIVES_RELEASES = r"lingbot-world-(v2-[0-9.]+b-causal-pretrain|base-(cam|act))(-diffusers)?"
_RELEASES = r"lingbot-world-v2-[0-9.]+b-causal-fast(-diffusers)?"


def refuse_by_name(source: Store, file: str = "") -> None:
    """Needs no network. `file` is the DiT's name in the store, if it is known."""
    names = [*reversed(PurePath(file or source.chosen).parts), *_release_names(source)]
    if isinstance(source, Folder) and re.fullmatch(_RELATIVES_RELEASES, source.root.parent.name):
        names.append(source.root.parent.name)  # the weights were moved into a subfolder of any name
    _refuse_first_telling(names, source, "rename it")


def refuse_by_config(source: Store, stated: Stated, config: object) -> None:
    """A release under its published name is trusted, whatever class wrote it."""
    if any(re.fullmatch(_RELEASES, name) for name in _release_names(source)):
        return
    class_name = str(stated.get("_class_name"))
    if re.match(r"WanModel(?!.*Fast)|Wan.*Pretrain", class_name):
        raise CheckpointError(
            f"{source} is not a supported model: {config} names the class {class_name}, which is that of "
            f"{_PRETRAIN if re.search('Causal|Pretrain', class_name) else _V1}. {SUPPORTED} "
            'If these are causal-fast weights after all, set "_class_name" to "WanModelFast".'
        )
    if class_name != "WanModelFast":  # which may well have been trained from a relative, and still name it
        origin = re.split(r"[/\\]", str(stated.get("_name_or_path", "")))
        _refuse_first_telling(origin[::-1][:2], source, f'remove "_name_or_path" from {config}')


def _release_names(source: Store) -> list[str]:
    """What the release is called, also behind a link. Folders further out may be called anything."""
    if not isinstance(source, Folder):
        return [source.name]
    roots = (source.root, source.root.resolve())
    # Hugging Face's cache keeps a release in models--OWNER--NAME/snapshots/COMMIT.
    return [
        root.parents[1].name.rpartition("--")[2] if root.parent.name == "snapshots" else root.name for root in roots
    ]


def _refuse_first_telling(names: Sequence[str], source: Store, fix: str) -> None:
    """`names` go from the file outwards, and the first that names a model counts."""
    for name in names:
        if re.search(_OURS, name, re.IGNORECASE):
            return
        for pattern, model in _RELATIVES.items():
            if re.search(pattern, name.replace("_", "-"), re.IGNORECASE):
                raise CheckpointError(
                    f"{source} is not a supported model: the name {name} belongs to {model}. {SUPPORTED} "
                    f"If these are causal-fast weights after all, {fix}."
                )
