"""The encoders' latest results, kept on the host for later runs with the same prompt or picture."""

from collections.abc import Hashable

from port.gpu import Array

_CAPACITY = 512 << 20  # bytes; at the published size a picture takes 14 MiB, and a prompt up to 8


class Encodings:
    """Those that have gone unused for longest give way."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, Array] = {}

    def find(self, key: Hashable) -> Array | None:
        if key in self._kept:
            self._kept[key] = self._kept.pop(key)
        return self._kept.get(key)

    def keep(self, key: Hashable, array: Array) -> None:
        self._kept[key] = array
        while sum(kept.nbytes for kept in self._kept.values()) > _CAPACITY:
            del self._kept[next(iter(self._kept))]
