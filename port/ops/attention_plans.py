"""Cuts attention's queries and keys into dispatches that keep a GPU evenly loaded, and within its limits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from port.gpu import Tensor
from port.ops.attention_tiles import MAX_HEAD_DIM, AttentionTile, RowAttentionTile
from port.ops.split import bindable_rows, ceil_div, pieces
from port.ops.tiles import rounds

SHORTEST_SPLIT = 2048  # keys; below this, merging costs more than an even load gains

_BUSY_ROUNDS = 20  # workgroups for each compute unit, which keep a GPU evenly loaded until near the end
_MOST_SPLITS = 8  # each has a result of its own until they are merged
_ROW_SPLITS = 5  # the most that are tried for all queries; these fill 132 compute units evenly with the standard chunk
_REST_SPLITS = 12  # the same, for the few queries that do not fill a round
_START_KEYS = 256  # a workgroup's start, its end and the merging of its result take as long as this many keys
_DISPATCH_KEYS = 512  # and the wait for a dispatch's last workgroup as long as this many
_LOOPS_A_KEY = 32  # an upper bound, over the kernels' CPU tiles


@dataclass(frozen=True)
class Plan:
    """How the queries in `rows` meet all keys."""

    tile: AttentionTile
    rows: slice
    split: int  # the keys that one workgroup takes
    splits: int
    dispatches: Sequence[slice]  # the keys of each
    room: int  # the splits to allocate results for. Else the pool would keep a buffer for each count as a cache fills.


@dataclass(frozen=True)
class Planner:
    """For q and k of [tokens, heads, D], and results of `item_bytes` an element."""

    q: Tensor
    k: Tensor
    item_bytes: int
    tile: AttentionTile

    def plans(self, splits: int | None) -> list[Plan]:
        """Together they cover each query once."""
        queries = range(len(self.q))
        if splits or not isinstance(self.tile, RowAttentionTile):
            return self._cut(queries, splits or self._busy_splits())
        lead = self._whole_rounds()
        if not 0 < lead < len(queries) or lead > self._affordable(len(self.k)):
            return self._quickest(queries, _ROW_SPLITS)
        rest = queries[lead:]
        most = min(max(len(queries) // len(rest), _ROW_SPLITS), _REST_SPLITS)
        return self._cut(queries[:lead], 1) + self._quickest(rest, most)

    def _whole_rounds(self) -> int:
        """The queries whose workgroups give each compute unit the same count, and so need no splitting of keys."""
        heads, units = self.q.shape[1], self.q.device.hardware.assumed_units
        return self._grid(len(self.q)) // units * units // heads * self.tile.queries

    def _quickest(self, queries: range, most: int) -> list[Plan]:
        return min((self._cut(queries, count, most) for count in range(1, most + 1)), key=self._duration)

    def _duration(self, plans: Sequence[Plan]) -> int:
        """In keys, of the busiest compute unit."""
        total = 0
        for plan in plans:
            for keys in plan.dispatches:
                grid = self._grid(plan.rows.stop - plan.rows.start) * ceil_div(keys.stop - keys.start, plan.split)
                total += rounds(self.q.device, grid) * (plan.split + _START_KEYS) + _DISPATCH_KEYS
        return total

    def _busy_splits(self) -> int:
        device = self.q.device
        if device.hardware.is_cpu:
            return 1
        busy = device.hardware.family.busy_grid or _BUSY_ROUNDS * device.hardware.assumed_units
        dispatches = math.ceil(len(self.k) / self._affordable(len(self.q)))  # each needs a busy grid of its own
        wanted = min(ceil_div(busy, self._grid(len(self.q))) * dispatches, _MOST_SPLITS)
        return max(1, min(wanted, len(self.k) // SHORTEST_SPLIT))

    def _cut(self, queries: range, count: int, grain: int = 1) -> list[Plan]:
        """With keys in `count` splits, or in more if a limit demands it."""
        keys, step = len(self.k), self.tile.keys
        splits = max(count, ceil_div(keys, max(1, self._longest_split() // step) * step))
        split = ceil_div(ceil_div(keys, splits), step) * step
        splits = ceil_div(keys, split)
        plans = []
        for piece in pieces(len(queries), self._most_queries(split, splits), self.tile.queries):
            own = queries[piece]
            reach = split * max(1, int(min(bindable_rows(self.k), self._affordable(len(own)))) // split)
            dispatches = [slice(start, min(start + reach, keys)) for start in range(0, keys, reach)]
            room = ceil_div(splits, grain) * grain
            plans.append(Plan(self.tile, slice(own.start, own.stop), split, splits, dispatches, room))
        return plans

    def _longest_split(self) -> int:
        loops = (self.q.device.limits.loop_iterations or math.inf) / _LOOPS_A_KEY
        return int(min(bindable_rows(self.k), loops, self._affordable(self.tile.queries)))

    def _most_queries(self, split: int, splits: int) -> float:
        limits = self.q.device.limits
        mergeable = limits.workgroups * min(1, 1024 / (self.q.shape[1] * MAX_HEAD_DIM))
        bindable = limits.binding_bytes // (self.q[0].size * self.item_bytes * splits)
        return min(bindable_rows(self.q), bindable, mergeable, max(self.tile.queries, self._affordable(split)))

    def _affordable(self, tokens: int) -> float:
        """The queries that one dispatch may take against this many keys, or the reverse."""
        return self.q.device.limits.work / (4.0 * self.q[0].size * tokens)

    def _grid(self, queries: int) -> int:
        return ceil_div(queries, self.tile.queries) * self.q.shape[1]
