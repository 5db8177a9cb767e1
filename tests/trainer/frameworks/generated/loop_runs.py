"""A hand-written loop with any of the options in `options.py`."""

import contextlib
import math
import os
import random

import accelerate
import lightning.fabric
import numpy
import probe
import torch
from torch import distributed, nn
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, DistributedSampler
from torchdata.stateful_dataloader import StatefulDataLoader
from tqdm import tqdm

import respot

torch.optim.SGD([torch.zeros(1)])  # The first one imports the compiler.


class Noisy(probe.Rows):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.noise = numpy.random.default_rng(0)

    def __getitem__(self, index):
        return super().__getitem__(index) + self.noise.normal() / 10


def loader_of(options, is_spread):
    kind, workers = options["loader"], options["workers"]
    count = options.get("rows", 6 * options["ranks"])
    rows = (Noisy if kind == "own noise" else probe.Rows)(count, options["noisy"], torch.clone)
    given = {"num_workers": int(workers != "none"), "persistent_workers": workers == "lasting"}
    if kind == "stream":
        return DataLoader(probe.Stream(rows), 2, **given)
    given |= {"sampler": DistributedSampler(rows)} if is_spread else {"shuffle": True}
    if kind == "own generator":
        given["generator"] = torch.Generator().manual_seed(1)
    return (StatefulDataLoader if kind == "stateful" else DataLoader)(rows, 2, **given)


def tell_whole(model, optimizer):
    """A digest that is the same however the ranks share the weights and the moments."""
    own = [*model.parameters(), *(s["exp_avg"] for s in optimizer.state.values())]
    whole = probe.digest([getattr(tensor, "full_tensor", tensor.detach)() for tensor in own])
    if os.environ["RANK"] == "0":
        print("whole", whole, flush=True)


def main(options):
    with contextlib.ExitStack() as on_leaving:
        train(options, on_leaving)


def train(options, on_leaving):
    random.seed(0), numpy.random.seed(0), torch.manual_seed(0)
    strategy, device, prepared = options["strategy"], probe.DEVICE, options["prepared"]
    model = nn.Sequential(nn.Linear(4, 1024), nn.Dropout(0.2), nn.Linear(1024, 1)).to(device)
    average = strategy != "fsdp2" and torch.optim.swa_utils.AveragedModel(model)
    net, backward = model, torch.Tensor.backward
    is_spread = strategy != "one" and prepared == "no"
    if is_spread:
        distributed.init_process_group("gloo" if device == "cpu" else "nccl")
        net = (
            fully_shard(model) if strategy == "fsdp2" else nn.parallel.DistributedDataParallel(net)
        )
    optimizer = torch.optim.AdamW(model.parameters(), options.get("rate", 0.003))
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    loader = loader_of(options, is_spread)
    held_out = loader_of(options | {"noisy": False, "loader": "own generator"}, False)
    if prepared == "accelerate":
        wrapper = accelerate.Accelerator(cpu=device == "cpu")
        net, optimizer, loader = wrapper.prepare(model, optimizer, loader)
    elif prepared == "fabric":
        os.environ |= {"TORCHELASTIC_RUN_ID": "forked"} if strategy == "ddp" else {}
        wrapper = lightning.fabric.Fabric(
            accelerator=device, strategy=strategy.replace("one", "auto"), devices=options["ranks"]
        )
        wrapper.launch()
        (net, optimizer), loader = (
            wrapper.setup(model, optimizer),
            wrapper.setup_dataloaders(loader),
        )
    backward = backward if prepared == "no" else wrapper.backward
    net = torch.compile(net, backend="aot_eager") if "compiled" in options else net
    scaler = torch.amp.GradScaler(device, 4.0, growth_interval=2, enabled=options["scaler"])
    model[0].requires_grad_(not options["thaws"])

    task = respot.current()
    things = {"model": net, "optimizer": optimizer, "schedule": schedule, "scaler": scaler}
    state = task.state(**things, average=average, best=math.inf, seen=0, sums=[])
    if "rows" in options:
        tell_whole(model, optimizer)
        on_leaving.callback(tell_whole, model, optimizer)
    for epoch in task.each(range(options.get("epochs", 3))):
        if is_spread and options["loader"] != "stream":
            loader.sampler.set_epoch(epoch)
        if epoch == 1 and options["thaws"]:
            model[0].requires_grad_(True)
        net.train()
        state.sums.append(0.0)
        noise = random.random()
        bar = tqdm(loader, disable=True) if options["loader"] == "bar" else loader
        for index, x in task.enumerate(bar):
            probe.at(f"{epoch}.{index}", model, optimizer)
            if "rows" in options:
                print("row", *(f"{epoch}/{row[0]:.6f}" for row in x), flush=True)
            state.seen += 1
            steps = state.seen % options["accumulation"] == 0
            if strategy == "fsdp2":
                model.set_requires_gradient_sync(steps)
            is_apart = strategy == "ddp" and not steps and prepared == "no"
            with net.no_sync() if is_apart else contextlib.nullcontext():
                with torch.autocast(device, enabled=options["scaler"]):
                    loss = (net(x.to(device).float()) - noise - numpy.random.rand()).square().mean()
                backward(scaler.scale(loss))
            if steps:
                scaler.step(getattr(optimizer, "optimizer", optimizer))
                scaler.update()
                optimizer.zero_grad()
                if average:
                    average.update_parameters(model)
            state.sums[-1] += loss.item()
            task.log({"loss": loss.item()})
            if options["end"] == "break" and state.seen == 8:
                break
        schedule.step()
        state.best = min(state.best, state.sums[-1])
        net.eval()
        for x in task.each(torch.randn(2, 4)) if options["validates"] else next(iter(held_out)):
            with torch.no_grad():
                state.best += net(x.to(device)).item() + random.random()
        if options["end"] == "break" and state.seen == 8:
            break
    rest = [torch.tensor([state.best, *state.sums, scaler.get_scale(), random.random()])]
    probe.at("end", model, optimizer, [*rest, *(average.parameters() if average else ())])
