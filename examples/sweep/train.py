"""Teaches a small network to tell three spirals apart. All that it knows of Muster is where metrics go."""

import argparse
import json
import os
import time
from collections.abc import Iterator

import torch
from torch import Tensor, nn

EPOCHS = 40
BATCH = 64
ARMS = 3


def spirals(count: int) -> tuple[Tensor, Tensor]:
    arms = torch.randint(ARMS, (count,))
    radius = 0.2 + 1.8 * torch.rand(count)
    angle = 2 * torch.pi * arms / ARMS + 2.5 * radius + 0.45 * torch.randn(count)
    return torch.stack([radius * angle.cos(), radius * angle.sin()], dim=1), arms


def train(lr: float, momentum: float, width: int, activation: str) -> Iterator[dict[str, float]]:
    """Gives the metrics of each epoch. The same arguments always give the same ones."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    (points, arms), (unseen_points, unseen_arms) = spirals(1024), spirals(2048)
    bend = {"relu": nn.ReLU, "tanh": nn.Tanh}[activation]
    model = nn.Sequential(nn.Linear(2, width), bend(), nn.Linear(width, width), bend(), nn.Linear(width, ARMS))
    weights = list(model.parameters())
    # SGD is written out, since torch.optim takes longer to load than this model takes to train.
    velocities = [torch.zeros_like(weight) for weight in weights]
    steps = 0
    for epoch in range(1, EPOCHS + 1):
        for batch in torch.randperm(len(points)).chunk(len(points) // BATCH):
            gradients = torch.autograd.grad(nn.functional.cross_entropy(model(points[batch]), arms[batch]), weights)
            for weight, velocity, gradient in zip(weights, velocities, gradients):
                weight.data -= lr * (1 - (epoch - 1) / EPOCHS) * velocity.mul_(momentum).add_(gradient)
            steps += 1
        with torch.no_grad():
            guesses = model(unseen_points)
        loss = nn.functional.cross_entropy(guesses, unseen_arms).item()
        accuracy = (guesses.argmax(dim=1) == unseen_arms).float().mean().item()
        yield {"epoch": epoch, "steps": steps, "loss": loss, "accuracy": accuracy}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lr", type=float, default=0.1)
    parser.add_argument("--momentum", type=float, default=0.9)
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--activation", choices=["relu", "tanh"], default="relu")
    parser.add_argument("--pause", type=float, default=0.1, help="seconds added to each epoch, which takes only 4 ms")
    flags = parser.parse_args()
    for metrics in train(flags.lr, flags.momentum, flags.width, flags.activation):
        with open(os.environ.get("MUSTER_METRICS_FILE", os.devnull), "a") as file:
            file.write(json.dumps(metrics) + "\n")
        print(f"epoch {metrics['epoch']}: {metrics['steps']} steps, accuracy {metrics['accuracy']:.3f}", flush=True)
        time.sleep(flags.pause)


if __name__ == "__main__":
    main()
