"""The tokenizer, picture, prompt and camera path that come with synthetic weights. All are made by formula."""

import json
import string
from pathlib import Path

import numpy as np

PROMPT = "A dirt road runs between green hills under a low sun."

_SPECIAL = ["<pad>", "</s>", "<s>", "<unk>"]
_WORDS = """the a A The and of in on at to with under over between through across along past toward is are runs moves
turns drifts stands rises camera road dirt path street city house bridge tower wall forest tree trees field hills
mountain river lake sea boat sky sun moon clouds light night snow rain wind green blue red white dark low high old
wide calm slowly left right forward"""
_FRAGMENTS = "th he in er an re on at en nd ti es or te ed is it al ar st nt ng se ou le ly ing ion"
_WIDTH, _HEIGHT, _POSES = 832, 480, 161


def write_tokenizer(path: Path, vocab: int) -> None:
    """A Unigram tokenizer of at most `vocab` pieces, with umT5's special ids and conventions.

    The JSON is spelled out because versions 0.x and 1.x of the tokenizers library build one differently.
    """
    pieces = [(piece, 0.0) for piece in _SPECIAL]
    pieces += [(piece, -7.0) for piece in "▁" + string.ascii_letters + string.digits + string.punctuation]
    pieces += [("▁" + word, -5.0) for word in _WORDS.split()]
    pieces += [(piece, -6.0) for piece in _FRAGMENTS.split()]
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    first, second = {"Sequence": {"id": "A", "type_id": 0}}, {"Sequence": {"id": "B", "type_id": 1}}
    document = {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [{"id": index, "content": token, **flags} for index, token in enumerate(_SPECIAL)],
        "normalizer": None,
        "pre_tokenizer": metaspace,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [first, {"SpecialToken": {"id": "</s>", "type_id": 0}}],
            "pair": [first, second],
            "special_tokens": {"</s>": {"id": "</s>", "ids": [1], "tokens": ["</s>"]}},
        },
        "decoder": metaspace,
        "model": {"type": "Unigram", "unk_id": 3, "vocab": pieces[:vocab], "byte_fallback": False},
    }
    path.write_bytes(json.dumps(document, indent=2, ensure_ascii=False).encode())


def write_example(folder: Path) -> None:
    """A folder like one of upstream's examples."""
    from PIL import Image

    folder.mkdir()
    Image.fromarray(_landscape()).save(folder / "image.png")
    (folder / "prompt.txt").write_text(PROMPT + "\n", encoding="utf-8")
    np.save(folder / "poses.npy", _walk())
    np.save(folder / "intrinsics.npy", np.tile(np.array([480, 480, _WIDTH / 2, _HEIGHT / 2], np.float32), (_POSES, 1)))


def _landscape() -> np.ndarray:
    y, x = np.mgrid[:_HEIGHT, :_WIDTH] / _HEIGHT
    picture = np.array([70, 130, 220]) + 2 * y[..., None] * np.array([170, 70, -40])
    picture[np.hypot(x - 1.25, y - 0.25) < 0.08] = 255, 240, 190
    picture[y > 0.45 + 0.06 * np.sin(5 * x) + 0.02 * np.sin(13 * x)] = 70, 110, 100
    field = y > 0.56 + 0.03 * np.cos(4 * x)
    picture[field] = np.array([70, 150, 60]) + 15 * np.sin(6 / (y[field, None] - 0.45))
    picture[field & (np.abs(x - 0.87 - 0.1 * np.sin(7 * y)) < 0.7 * (y - 0.52))] = 170, 135, 95
    return np.asarray(picture.clip(0, 255), np.uint8)


def _walk() -> np.ndarray:
    """Camera-to-world poses that go forward while swaying from side to side."""
    time = np.arange(_POSES) / 16
    yaw = 0.3 * np.sin(1.5 * time)
    poses = np.tile(np.eye(4), (_POSES, 1, 1))
    poses[:, 0, 0] = poses[:, 2, 2] = np.cos(yaw)
    poses[:, 0, 2], poses[:, 2, 0] = np.sin(yaw), -np.sin(yaw)
    poses[:, :3, 3] = np.stack([0.2 * (1 - np.cos(1.5 * time)), 0.02 * np.sin(6 * time), time], axis=1)
    return poses.astype(np.float32)
