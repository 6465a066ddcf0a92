"""The form of a dump's `dump.json`. Readers ignore keys that they do not know, so a new one needs no new version."""

from pathlib import PureWindowsPath
from typing import Annotated, Any, Final, Literal, Self

from pydantic import BaseModel, Field, NonNegativeInt, field_validator, model_validator

from port.io.ownership import DUMP

FORMAT: Final = "worldport-dump"
VERSION: Final = 1
MANIFEST = DUMP.manifest

_Size = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Errors = dict[str, dict[str, tuple[_Size, _Size]]]
"""The relative L2 error and the worst element's, by mode and then by precision."""


class CallEntry(BaseModel):
    module: str
    index: NonNegativeInt  # how often the module had been called before, stored or not
    kind: str  # its class
    parent: NonNegativeInt | None  # the place in `calls` of the nearest stored call that it ran inside
    where: dict[str, int]
    scalars: dict[str, Any]


class TensorEntry(BaseModel):
    call: NonNegativeInt
    slot: str
    key: str  # in `stored`: the name of the first tensor with the same values
    noise: Errors = {}
    tolerances: Errors = Field(alias="limits")


class ArrayEntry(BaseModel):
    dtype: str  # NumPy's name
    shape: list[NonNegativeInt]


class StoredEntry(ArrayEntry):
    file: str
    sha256: str

    @field_validator("file")
    @classmethod
    def _stays_inside(cls, file: str) -> str:
        if PureWindowsPath(file).name != file:  # which knows the separators of every system
            raise ValueError(f"{file} lies outside the dump")
        return file


class Manifest(BaseModel):
    format: Literal["worldport-dump"]
    version: Literal[1]
    made_with: dict[str, str | None] = {}
    model: dict[str, Any]  # the checkpoint, if one was used
    run: dict[str, Any]
    peaks: dict[str, _Size]
    calls: list[CallEntry]  # in the order in which they began
    tensors: dict[str, TensorEntry]  # in the order in which they appeared
    stored: dict[str, StoredEntry]
    raw_weights: dict[str, ArrayEntry] | None = None  # None unless `raw/` has an index

    @model_validator(mode="after")
    def _links_lead_somewhere(self) -> Self:
        for place, call in enumerate(self.calls):
            if call.parent is not None and call.parent >= place:
                raise ValueError(f"call {place} begins before its parent")
        for name, tensor in self.tensors.items():
            if tensor.call >= len(self.calls) or tensor.key not in self.stored:
                raise ValueError(f"{name} has no call, or no values")
        return self
