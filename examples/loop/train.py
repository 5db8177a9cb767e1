"""An ordinary loop: workers that add noise, a scheduler, a scaler, EMA and a best model."""

import argparse
import math

import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

import respot

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, required=True)
args = parser.parse_args()


class Noisy(torch.utils.data.TensorDataset):
    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        x, y = super().__getitem__(index)
        return x + 0.05 * torch.randn_like(x), y


torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
points = torch.randn(3000, 16)
targets = (points @ torch.randn(16, 1)).tanh()
held_out = points[2400:].to(device), targets[2400:].to(device)
rows = Noisy(points[:2400], targets[:2400])
loader = torch.utils.data.DataLoader(rows, batch_size=32, shuffle=True, num_workers=2)
model = nn.Sequential(nn.Linear(16, 128), nn.GELU(), nn.Dropout(0.1), nn.Linear(128, 1)).to(device)
ema = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.9)).eval()
optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs)
scaler = torch.amp.GradScaler(device)

task = respot.current()
state = task.state(
    model=model, ema=ema, optimizer=optimizer, scheduler=scheduler, scaler=scaler, best=math.inf
)
for epoch in task.each(range(args.epochs)):
    for index, (x, y) in task.enumerate(loader, 1):
        with torch.autocast(device):
            loss = nn.functional.mse_loss(model(x.to(device)), y.to(device))
        scaler.scale(loss / 3).backward()
        if index % 3 == 0:
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            ema.update_parameters(model)
        task.log({"loss": loss.item()})
    scheduler.step()
    with torch.no_grad():
        val_loss = nn.functional.mse_loss(ema(held_out[0]), held_out[1]).item()
    task.log({"val_loss": val_loss})
    print(f"epoch {epoch}: val_loss {val_loss:.4f}")
    if val_loss < state.best:
        state.best = val_loss
        torch.save(ema.module.state_dict(), task.output / "best.pt")
