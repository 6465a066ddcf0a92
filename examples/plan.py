"""Finds the keys that lead to a target picture in the built-in world, by a best-first search over forks of it.

python examples/plan.py    # needs `pip install 'worldport[gym]'`
"""

import heapq
import sys

import gymnasium
import numpy as np

CHOICES = ["w", "j", "l"]  # forward, left, right
SECRET = ["l", "w", "w"]
CLOSE_ENOUGH = 25  # dB


def likeness(frame: np.ndarray, info: dict) -> float:
    """The reward: the frame's PSNR against the target, in dB."""
    return -10 * np.log10(np.mean((frame / 255 - target / 255) ** 2) + 1e-10)


def search(start: gymnasium.Env) -> list[str]:
    """Tries each key on a fork of the most promising world so far."""
    frontier = [(0.0, [], start)]
    while frontier:
        _, plan, world = heapq.heappop(frontier)
        for keys in CHOICES:
            fork, longer = world.fork(), [*plan, keys]
            reward = fork.step(keys)[1]
            print(f"tried {' '.join(longer):6} {reward:.1f} dB")
            if reward > CLOSE_ENOUGH:
                return longer
            if len(longer) < len(SECRET):
                heapq.heappush(frontier, (-reward, longer, fork))
    sys.exit("No plan reaches the target.")


env = gymnasium.make("port.gym:worldport/World-v0", reward=likeness)

# The target is where some secret keys lead under other noise, so no plan reproduces it exactly.
target, _ = env.reset(seed=1)
for keys in SECRET:
    target, *_ = env.step(keys)

env.reset(seed=0)
for keys in search(env.unwrapped):
    _, reward, _, _, info = env.step(keys)
    print(f"pressed {keys}: {reward:.1f} dB, at x, y, z = {info['pose'][:3, 3].round(2)}")
