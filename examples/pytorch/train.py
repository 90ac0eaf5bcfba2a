"""Fits a small network with DistributedDataParallel. All that it knows of Muster is where checkpoints go."""

import hashlib
import os
from pathlib import Path

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

STEPS = 200
SAVE_EVERY = 50
CHECKPOINT = Path(os.environ.get("MUSTER_CHECKPOINT_DIR", ".")) / "state.pt"


def batch(step: int) -> tuple[Tensor, Tensor]:
    """Depends only on the step and the rank, so a run that resumes sees the data that it would have seen."""
    seed = step * distributed.get_world_size() + distributed.get_rank()
    inputs = torch.randn(64, 8, generator=torch.Generator().manual_seed(seed))
    return inputs, inputs.sum(dim=1, keepdim=True).tanh()


def restore(model: nn.Module, optimizer: torch.optim.Optimizer) -> int:
    """Gives the number of steps that are done. Every rank finds the files that rank 0 saved."""
    if not CHECKPOINT.exists():
        return 0
    state = torch.load(CHECKPOINT)
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    return int(state["step"])


def save(model: nn.Module, optimizer: torch.optim.Optimizer, step: int) -> None:
    """Written under another name and then renamed, the file is whole whenever it is there."""
    draft = CHECKPOINT.with_suffix(".tmp")
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}, draft)
    draft.replace(CHECKPOINT)


def main() -> None:
    distributed.init_process_group("gloo")
    is_leader = distributed.get_rank() == 0
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    done = restore(model, optimizer)
    print(f"one of {distributed.get_world_size()}, starting after step {done}", flush=True)

    # Otherwise DDP regroups the gradients after its first step, and a run that resumes rounds their sums differently.
    parallel = DistributedDataParallel(model, find_unused_parameters=True)
    for step in range(done + 1, STEPS + 1):
        inputs, targets = batch(step)
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(parallel(inputs), targets)
        torch.autograd.backward(loss)
        optimizer.step()
        if is_leader and step % SAVE_EVERY == 0:
            save(model, optimizer, step)
            print(f"saved step {step}, with a loss of {loss.item():.4f}", flush=True)

    weights = nn.utils.parameters_to_vector(model.parameters()).detach()
    print(f"weights {hashlib.sha256(weights.numpy().tobytes()).hexdigest()}", flush=True)
    if is_leader:
        torch.save(model.state_dict(), "model.pt")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
