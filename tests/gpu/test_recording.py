import numpy as np
import pytest

from port.gpu import MovingRows, commands
from port.gpu.recording import Place, Recording, varying
from port.ops.elementwise import add, convert, weighted_sum
from port.ops.linear import linear

pytestmark = pytest.mark.kernels

SLOTS = 3


class Recurrence:
    """Carries three tensors that trade places, writes a ring, and sums as much of the ring as is filled."""

    def __init__(self, device, width):
        self.device, self.tick, self.sums = device, 0, 0
        self.x = device.empty((width,), "f32")
        self.ring = device.upload(np.zeros((SLOTS, width), np.float32))
        self.state = [device.upload(np.full(width, n, np.float32)) for n in (1, 2, 3)]

    def total(self, x, filled):
        self.sums += 1
        for row in range(filled):
            x = add(x, self.ring[row])
        return x

    def work(self):
        a, b, c = self.state
        self.state[:] = b, a, weighted_sum(0.5, add(a, c), 2.0, self.x)
        convert(self.state[2], self.ring[MovingRows(lambda tick: tick % SLOTS, self.tick, 1, range(SLOTS))])
        return self.device.read_later(varying(self.total, lambda tick: min(tick + 1, SLOTS), self.tick, b))

    def run(self, ticks, replayed, between=lambda: None):
        results, recording = [], None
        for self.tick in range(ticks):
            self.device.write(self.x, np.arange(len(self.x), dtype=np.float32) + self.tick)
            if recording:
                results.extend(recording.replay(self.tick))
            elif replayed:
                recording = Recording(self.device, lambda: results.append(self.work()), 0, self.places)
            else:
                results.append(self.work())
            between()
        return np.stack([result() for result in results])

    def places(self):
        return [Place(self.state, index) for index in range(len(self.state))]


@pytest.mark.parametrize("guarded", [False, True])
@pytest.mark.parametrize("width", [64, 3])  # rows that can be bound in place, and rows that cannot
def test_a_replay_gives_what_the_code_would(device, width, guarded):
    device = device.twin(guarded)
    replayed = Recurrence(device, width)
    assert np.array_equal(replayed.run(9, True), Recurrence(device, width).run(9, False))
    assert replayed.sums == SLOTS


def test_a_replay_leaves_alone_a_buffer_that_it_once_borrowed(device):
    device, kept = device.twin(), []
    results = Recurrence(device, 64).run(9, True, lambda: kept.append(device.upload(np.ones(64, np.float32))))
    assert np.array_equal(results, Recurrence(device, 64).run(9, False))
    assert all((tensor.numpy() == 1).all() for tensor in kept)


def test_a_replay_outlives_the_table_of_parameters(device, monkeypatch):
    monkeypatch.setattr(commands, "_PARAMS_KEPT", 8)
    device, factors = device.twin(), iter(range(100))
    other = device.upload(np.ones(8, np.float32))
    results = Recurrence(device, 64).run(20, True, lambda: weighted_sum(next(factors), other, 1.0, other))
    assert np.array_equal(results, Recurrence(device, 64).run(20, False))
    assert device.commands.epoch > 1


def test_a_replay_keeps_its_submissions_within_the_bound(device, limit):
    device = device.twin()
    limit(device, work=3e4)
    x = device.upload(np.ones((16, 16), np.float32))
    recording = Recording(device, lambda: [linear(x, x) for _ in range(20)])
    recording.replay()
    device.synchronize()
    device.commands.largest_submission = 0
    recording.replay()
    device.synchronize()
    assert 2e4 < device.commands.largest_submission <= 3e4


def test_work_that_changes_what_it_carries_is_refused(portable_device):
    state = [portable_device.empty((4,), "f32")]

    def grow():
        state[0] = portable_device.empty((8,), "f32")

    with pytest.raises(ValueError, match="cannot be replayed"):
        Recording(portable_device, grow, carried=lambda: [Place(state, 0)])
