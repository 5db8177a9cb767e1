"""Data-parallel training with a sharded checkpoint: each rank writes its own files."""

import argparse

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

import respot

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, required=True)
args = parser.parse_args()

dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(0)
teacher = torch.randn(32, 1)
layers = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 1))
model = nn.parallel.DistributedDataParallel(layers)
optimizer = torch.optim.Adam(model.parameters())
torch.manual_seed(1 + rank)  # It draws the batches too, so its state is the place in the data.


def state_at(step: int) -> dict[str, object]:
    weights, moments = get_state_dict(model, optimizer)
    own = {f"random-{rank}": torch.get_rng_state()}
    return {"model": weights, "optimizer": moments, "step": torch.tensor(step), **own}


task, start = respot.current(), 0
if task.resume_from:
    dcp.load(state := state_at(0), checkpoint_id=task.resume_from)
    set_state_dict(
        model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
    )
    torch.set_rng_state(state[f"random-{rank}"])
    start = int(state["step"])

for step in range(start + 1, args.steps + 1):
    batch = torch.randn(64, 32)
    loss = nn.functional.mse_loss(model(batch), (batch @ teacher).tanh())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    task.log({"loss": loss.item()}, step=step)
    if step % 250 == 0 and rank == 0:
        print(f"step {step}: loss {loss:.4f}")
    if task.should_save() or step == args.steps:  # Every rank asks, and every rank enters.
        with task.checkpoint(step) as folder:
            dcp.save(state_at(step), checkpoint_id=folder)

if rank == 0:
    torch.save(layers.state_dict(), task.output / "weights.pt")
dist.destroy_process_group()
