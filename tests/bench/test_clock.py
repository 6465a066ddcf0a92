import itertools
from types import SimpleNamespace

from port.bench import clock


def test_winding_up_lasts_until_the_best_rate_is_back_or_the_time_is_up(monkeypatch):
    rates = iter([20, 64, 13, 40, 63.9, *[50] * 100])
    seen = []
    monkeypatch.setattr(clock, "f32_flops_per_second", lambda _: seen.append(next(rates)) or seen[-1])
    monkeypatch.setattr(clock, "time", SimpleNamespace(monotonic=itertools.count(step=0.5).__next__))
    gpu = clock.Clock(SimpleNamespace(hardware=SimpleNamespace(is_cpu=False)))
    assert seen == [20, 64]
    gpu.wind_up()
    assert seen[2:] == [13, 40, 63.9]
    gpu.wind_up()
    assert seen[5:] == [50] * 5
