"""How tensors are nested in a model's arguments and results."""

import copy
from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from port.errors import InputError

Scalar = bool | int | float | str | None
Key = int | str
IsTensor = Callable[[Any], bool]


class Record(dict[Key, Any]):
    """Stands for an object of the model's, such as its output class. Parts go by attribute, by key or by place."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"There is no {name!r} among {list(self)}.")
        return self[name]

    def __missing__(self, key: Key) -> Any:
        if isinstance(key, str):
            raise KeyError(key)
        return [part for part in self.values() if part is not None][key]


class Tree(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="constants")

    kind: Literal["tensor", "value", "text", "tuple", "list", "dict", "namedtuple", "object"]
    parts: tuple[tuple[Key, "Tree"], ...] = ()
    value: Scalar = None

    @classmethod
    def of(cls, value: Any, is_tensor: IsTensor, around: tuple[int, ...] = ()) -> "Tree":
        """A value without parts that is not plain, such as a dtype, is known by its text, if that is no address."""
        if is_tensor(value):
            return cls(kind="tensor")
        if isinstance(value := _plain(value), Scalar):
            return cls(kind="value", value=value)
        inside = () if id(value) in around else _parts(value).items()
        parts = tuple((key, cls.of(part, is_tensor, (*around, id(value)))) for key, part in inside)
        if isinstance(value, tuple):
            return cls(kind="namedtuple" if hasattr(value, "_fields") else "tuple", parts=parts)
        if type(value) in (list, dict):
            return cls(kind="list" if isinstance(value, list) else "dict", parts=parts)
        if (
            parts
            or callable(value)
            or id(value) in around
            or isinstance(value, Mapping | list)
            or " at 0x" in str(value)
        ):
            return cls(kind="object", parts=parts)
        return cls(kind="text", value=str(value))

    def names(self, path: str = "") -> list[str]:
        """Of its tensors, in order."""
        if self.kind == "tensor":
            return [path]
        return [name for key, part in self.parts for name in part.names(f"{path}.{key}" if path else str(key))]

    def build(self, tensors: Iterator[Any]) -> Any:
        if self.kind in ("tensor", "value", "text"):
            return next(tensors) if self.kind == "tensor" else self.value
        parts = {key: part.build(tensors) for key, part in self.parts}
        if self.kind == "namedtuple":
            return namedtuple("Result", map(str, parts), rename=True)(*parts.values())
        if self.kind in ("tuple", "list"):
            return tuple(parts.values()) if self.kind == "tuple" else list(parts.values())
        return parts if self.kind == "dict" else Record(parts)

    def tensors(self, value: Any, path: str = "") -> Iterator[Any]:
        """Those of a value that is nested alike. Parts without tensors may be left out, but may not differ."""
        if self.kind == "tensor":
            yield value
        elif self.kind in ("value", "text"):
            value = str(value) if self.kind == "text" else _plain(value)
            if not isinstance(value, Scalar) or value != self.value:
                raise InputError(
                    f"`{path}` was {self.value!r} when the model was compiled, and only tensors may change. Pass that "
                    "value, or compile again with the new one."
                )
        elif self.parts or self.kind != "object":
            yield from self._inner_tensors(_parts(value), f"{path}." if path else "")

    def _inner_tensors(self, given: Mapping[Key, Any], prefix: str) -> Iterator[Any]:
        own = dict(self.parts)
        if self.kind == "namedtuple" and list(given) == list(range(len(own))):
            given = dict(zip(own, given.values(), strict=True))
        for key in given:
            if key not in own and self.kind != "object":
                raise InputError(f"`{prefix}{key}` is not among those that the model was compiled with: {list(own)}.")
        for key, part in own.items():
            if key in given:
                yield from part.tensors(given[key], f"{prefix}{key}")
            elif part.names():
                raise InputError(f"`{prefix}{key}` is missing. The model was compiled with {list(own)}.")


def replaced(value: Any, is_tensor: IsTensor, change: Callable[[Any], Any]) -> Any:
    """A copy of the containers in `value`, with each tensor changed."""
    return _replaced(Tree.of(value, is_tensor), value, change)


def _replaced(tree: Tree, value: Any, change: Callable[[Any], Any]) -> Any:
    if tree.kind == "tensor":
        return change(value)
    if not tree.names():  # the model may fill it, as it does an empty cache
        return value if callable(value) else copy.deepcopy(value)
    own = _parts(value)
    parts = {key: _replaced(part, own[key], change) for key, part in tree.parts}
    if isinstance(value, tuple):
        return getattr(value, "_make", type(value))(parts.values())
    new = copy.copy(value)
    for key, part in parts.items():
        if isinstance(value, Mapping | list):
            new[key] = part
        else:
            object.__setattr__(new, str(key), part)
    return new


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _parts(value: Any) -> dict[Key, Any]:
    if isinstance(value, Mapping):
        return {key: part for key, part in value.items() if isinstance(key, Key)}
    if isinstance(value, list | tuple):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if callable(value):
        return {}
    names = [*getattr(value, "__dict__", ()), *getattr(value, "__dataclass_fields__", ())]
    return {name: getattr(value, name) for name in names if hasattr(value, name)}
