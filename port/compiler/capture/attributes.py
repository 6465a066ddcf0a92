"""Finds what a model carries from call to call in Python, such as a counter, and a program would take for a constant.

A model that only caches or overwrites an attribute is left the same by the example, whatever call came before it.
"""

import inspect
import logging
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from torch import Tensor, nn

from port.compiler.capture.leaks import agree
from port.compiler.capture.memory import host_array

_TORCHS_OWN = vars(nn.Module()).keys()
_PLAIN = (bool, int, float, complex, str, bytes, type(None))
_LARGE = 1000  # entries. A plain table with more, such as a vocabulary, is compared whole: that is far quicker.


class Attribute(NamedTuple):
    """`table[key]`, whose name is `name`, is the value or a list that holds it."""

    name: str
    table: Mapping[Any, Any]
    key: Any
    value: Any


Snapshot = dict[tuple[Any, ...], Attribute]


class _Unreadable:
    def __bool__(self) -> bool:
        raise TypeError("The attribute was read.")

    def __eq__(self, other: object) -> bool:
        return bool(self)


def snapshot(model: nn.Module) -> Snapshot:
    """Every value that the model's attributes lead to, by the way there."""
    found, seen = Snapshot(), set[int]()
    waiting = deque[tuple[tuple[Any, ...], Attribute]]([((), Attribute("", {}, None, model))])
    while waiting:
        way, attribute = waiting.popleft()
        if (parts := _parts(attribute)) is None:
            found[way] = attribute._replace(value=_frozen(attribute.value))
        elif id(attribute.value) not in seen:
            seen.add(id(attribute.value))
            waiting.extend(((*way, key), part) for key, part in parts)
    return found


def changed(first: Snapshot, second: Snapshot) -> list[Attribute]:
    same = {way for way in first.keys() & second.keys() if _is_same(first[way].value, second[way].value)}
    return list({found.name: found for way, found in (first | second).items() if way not in same}.values())


def are_only_overwritten(model: nn.Module, attributes: list[Attribute], repeats: Callable[[], bool]) -> bool:
    """As the time of the latest call is. `repeats` calls the model, and says whether its result is the usual one."""
    with ExitStack() as stack:
        try:
            for attribute in attributes:
                stack.enter_context(mock.patch.dict(attribute.table, {attribute.key: _Unreadable()}))
            return repeats() and not any(isinstance(left.value, _Unreadable) for left in snapshot(model).values())
        except Exception:
            return False


def _parts(whole: Attribute) -> Iterator[tuple[Any, Attribute]] | None:
    value = whole.value
    if isinstance(value, (*_PLAIN, Tensor, np.ndarray, type, logging.Logger)) or inspect.ismodule(value):
        return None
    if type(value) in (list, tuple, dict) and len(value) > _LARGE and _is_plain(value):
        return None
    if isinstance(value, list | tuple | deque):
        return ((place, whole._replace(value=part)) for place, part in enumerate(value))
    return _entries(whole) if isinstance(value, dict) or hasattr(value, "__dict__") else _slots(whole)


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        parts = value.values() if isinstance(value, dict) else value
        return all(isinstance(part, _PLAIN) or (type(part) is tuple and _is_plain(part)) for part in parts)
    return False


def _entries(whole: Attribute) -> Iterator[tuple[Any, Attribute]]:
    value, is_module = whole.value, isinstance(whole.value, nn.Module)
    tables = [value if isinstance(value, dict) else vars(value)]
    if is_module:
        classes = (vars(kind) for kind in type(value).__mro__ if not issubclass(nn.Module, kind))
        tables += [value._modules, value._buffers, *classes]
    for number, table in enumerate(tables):
        for key, part in table.items():
            if not is_module or not (key in _TORCHS_OWN or key.startswith("__") or inspect.isroutine(part)):
                yield (number, key), Attribute(f"{whole.name}.{key}".lstrip("."), table, key, part)


def _slots(whole: Attribute) -> Iterator[tuple[Any, Attribute]] | None:
    names = getattr(type(whole.value), "__slots__", ())
    return ((name, whole._replace(value=getattr(whole.value, name, None))) for name in names) if names else None


def _frozen(value: Any) -> Any:
    """A tensor that is updated in place is state, which a program keeps. What is opaque is known by its text."""
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, weakref.ref):  # a recurrent layer makes these anew for weights that are computed
        return None
    return value if isinstance(value, Tensor | _Unreadable) else repr(value)


def _is_same(first: Any, second: Any) -> bool:
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return first is second or agree(host_array(first), host_array(second))
    return type(first) is type(second) and bool(first == second)
