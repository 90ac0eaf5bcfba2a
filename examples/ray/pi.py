"""Estimates pi with one Ray actor on each node of the gang."""

import os
import random
import time

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

ROUNDS = 4
DARTS = 50_000
JOIN_SECONDS = 300


class Thrower:
    def __init__(self, seed: int) -> None:
        self.dice = random.Random(seed)
        self.hits = 0

    @ray.method
    def throw(self, darts: int) -> int:
        """Gives all its hits so far."""
        self.hits += sum(self.dice.random() ** 2 + self.dice.random() ** 2 < 1 for _ in range(darts))
        return self.hits

    @ray.method
    def node(self) -> str:
        return os.environ["MUSTER_NODE"]


def living_nodes() -> list[str]:
    return [node["NodeID"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]


def wait_for_nodes(count: int) -> list[str]:
    deadline = time.monotonic() + JOIN_SECONDS
    while len(ids := living_nodes()) < count:
        if time.monotonic() > deadline:
            raise TimeoutError(f"only {len(ids)} of {count} nodes have joined Ray")
        time.sleep(0.2)
    return ids


def main() -> None:
    ray.init()
    nodes = wait_for_nodes(int(os.environ["MUSTER_NODES"]))
    seats = [NodeAffinitySchedulingStrategy(node, soft=False) for node in nodes]
    actor = ray.remote(Thrower)
    throwers = [actor.options(scheduling_strategy=seat).remote(seed) for seed, seat in enumerate(seats)]
    print("throwing on", *sorted(ray.get([thrower.node.remote() for thrower in throwers])), flush=True)

    for number in range(1, ROUNDS + 1):
        hits = sum(ray.get([thrower.throw.remote(DARTS) for thrower in throwers]))
        print(f"round {number}: pi is about {4 * hits / (number * DARTS * len(throwers)):.4f}", flush=True)


if __name__ == "__main__":
    main()
