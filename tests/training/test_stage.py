"""A stage's clock, and its files."""

import os
import signal

import pytest
import torch

from training import stage


def test_a_stop_costs_no_time_and_sigterm_asks_to_end(monkeypatch):
    now, numbers = [0.0], (signal.SIGCONT, signal.SIGTERM, signal.SIGINT)
    monkeypatch.setattr(stage.time, "monotonic", lambda: now[0])
    handlers = {number: signal.getsignal(number) for number in numbers}
    clock = stage.Clock()
    try:
        clock.listen()
        now[0] = 2
        assert clock.read() == 2
        now[0] = 100
        os.kill(os.getpid(), signal.SIGCONT)
        assert clock.read() == 2
        now[0] = 101
        assert (clock.read(), clock.ending) == (3, False)
        os.kill(os.getpid(), signal.SIGTERM)
        assert clock.ending
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def test_weights_that_overflow_do_not_replace_good_ones(tmp_path):
    network, path = torch.nn.Linear(2, 2).requires_grad_(False), tmp_path / "weights.safetensors"
    stage.save(network, path)
    before = path.read_bytes()
    network.weight[0, 0] = 1e5
    with pytest.raises(FloatingPointError):
        stage.save(network, path)
    assert path.read_bytes() == before
