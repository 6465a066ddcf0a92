"""The picture, prompt and settings in the folder of an example or a case."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from port.errors import InputError
from port.models.lingbot.config import Settings
from port.models.lingbot.inputs.prompt import read_text

PROMPT_FILE, CASE_FILE, NOISE_FILE = "prompt.txt", "case.json", "noise.safetensors"

_IMAGE_FILES = ("image.jpg", "image.jpeg", "image.png", "image.webp")

Part = TypeVar("Part")


class _Prompt(BaseModel):
    prompt: str | None = None


def images_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*") if path.name.lower() in _IMAGE_FILES)


def find_image(folder: Path) -> Path | None:
    found = images_in(folder)
    if len(found) > 1:
        raise InputError(f"{folder} has both {found[0].name} and {found[1].name}. Choose one with --image.")
    return found[0] if found else None


def find_prompt(folder: Path) -> str | None:
    """That of prompt.txt, else that of case.json."""
    if (folder / PROMPT_FILE).exists():
        return read_text(folder / PROMPT_FILE)
    return _read_case(folder, _Prompt).prompt


def find_settings(folder: Path) -> Settings:
    """Those that case.json gives; the others are left out."""
    return _read_case(folder, Settings)


def _read_case(folder: Path, part: type[Part]) -> Part:
    path = folder / CASE_FILE
    try:
        return TypeAdapter(part).validate_json(read_text(path) if path.exists() else "{}", strict=True)
    except ValidationError as error:
        fault = error.errors()[0]
        where = ": ".join(map(str, [path, *fault["loc"][:1]]))
        raise InputError(f"{where}: {fault['msg']}. Correct it.") from error
