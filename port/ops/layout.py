"""Where the elements of a view lie. Pure arithmetic, which the compiler's graphs and the fused kernels share."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

Shape = tuple[int, ...]
Axis = tuple[int, int]  # size and stride


def dense_strides(shape: Sequence[int]) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class Layout:
    """Maps a row-major index to an address: the index is written in the axes' sizes, and each digit takes a stride.

    The axes need not be those of any shape, so a reshape changes no layout. `of` gives each mapping one spelling.
    """

    axes: tuple[Axis, ...]
    offset: int = 0

    @classmethod
    def of(cls, axes: Iterable[Axis], offset: int = 0) -> "Layout":
        merged: list[Axis] = []
        for size, stride in axes:
            if merged and merged[-1][1] == size * stride:
                merged[-1] = (merged[-1][0] * size, stride)
            elif size != 1:
                merged.append((size, stride))
        return cls(tuple(merged), offset)

    @classmethod
    def strided(cls, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> "Layout":
        return cls.of(zip(shape, strides, strict=True), offset)

    @classmethod
    def dense(cls, size: int, offset: int = 0) -> "Layout":
        return cls.of([(size, 1)], offset)

    @property
    def size(self) -> int:
        return math.prod(size for size, _ in self.axes)

    @property
    def steps(self) -> Shape:
        """How far the index moves with each digit."""
        return dense_strides([size for size, _ in self.axes])

    @property
    def is_dense(self) -> bool:
        return self == Layout.dense(self.size, self.offset)

    def fits(self, size: int) -> bool:
        """Whether every address is one of the first `size`."""
        return all(n > 0 and stride >= 0 for n, stride in self.axes) and self.offset >= 0 and self.span().stop <= size

    def span(self, indices: slice | None = None) -> slice:
        """A range that holds the addresses of these indices, or of all."""
        first, last = (indices.start, indices.stop - 1) if indices else (0, self.size - 1)
        low, high, apart = self.offset, self.offset, False
        for (size, stride), step in zip(self.axes, self.steps, strict=True):
            least, most = (0, size - 1) if apart else (first // step % size, last // step % size)
            low, high, apart = low + least * stride, high + most * stride, apart or least != most
        return slice(low, high + 1)

    def inverse(self) -> "Layout | None":
        """From address to index, if the addresses are those from 0 to `size`, once each."""
        by_stride = sorted(zip(self.axes, self.steps, strict=True), key=lambda pair: -pair[0][1])
        if Layout.of((axis for axis, _ in by_stride), self.offset) != Layout.dense(self.size):
            return None
        return Layout.of((size, step) for (size, _), step in by_stride)

    def through(self, view: "Layout") -> "Layout | None":
        """The layout of a view whose addresses are this one's indices. None if no strides describe it."""
        steps = self.steps
        reached = [view.offset // step % size for (size, _), step in zip(self.axes, steps, strict=True)]
        offset = self.offset + sum(digit * stride for digit, (_, stride) in zip(reached, self.axes, strict=True))
        axes: list[Axis] = []
        for count, move in reversed(view.axes):
            while count > 1 and move:
                place = next(place for place, step in enumerate(steps) if step <= move)
                (size, stride), (digits, rest) = self.axes[place], divmod(move, steps[place])
                taken = count if (count - 1) * digits < size else size // digits
                reached[place] += (taken - 1) * digits
                if rest or taken < 2 or count % taken or reached[place] >= size:
                    return None
                axes.append((taken, digits * stride))
                count, move = count // taken, move * taken
            axes.append((count, 0))
        return Layout.of(reversed(axes), offset)


def permuted(shape: Shape, order: Sequence[int]) -> Layout:
    strides = dense_strides(shape)
    return Layout.of((shape[axis], strides[axis]) for axis in order)


def broadcast(shape: Shape, to: Shape) -> Layout:
    strides = [stride * (size > 1) for size, stride in zip(shape, dense_strides(shape), strict=True)]
    return Layout.strided(to, [0] * (len(to) - len(shape)) + strides)


def sliced(shape: Shape, axis: int, start: int, count: int, step: int = 1) -> Layout:
    axes = list(zip(shape, dense_strides(shape), strict=True))
    stride = axes[axis][1]
    axes[axis] = (count, stride * step)
    return Layout.of(axes, start * stride)
