"""Classify digits with Lightning, and export the best weights. It knows nothing of respot."""

import argparse
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Dropout(0.2), nn.Linear(128, 10))

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        loss = nn.functional.cross_entropy(self.net(batch[0]), batch[1])
        self.log("loss", loss)
        return loss

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        self.log("accuracy", (self.net(batch[0]).argmax(1) == batch[1]).float().mean())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters())


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, required=True)
parser.add_argument("--root", required=True)
parser.add_argument("--export", type=Path, required=True)
parser.add_argument("--ckpt_path")
args = parser.parse_args()

lightning.seed_everything(0)
images, labels = load_digits(return_X_y=True)
digits = TensorDataset(torch.tensor(images / 16).float(), torch.tensor(labels))
train, held_out = random_split(digits, [0.8, 0.2])
best = ModelCheckpoint(monitor="accuracy", mode="max")
trainer = lightning.Trainer(
    max_epochs=args.epochs, default_root_dir=args.root, callbacks=[best], enable_progress_bar=False
)
loaders = DataLoader(train, 16, shuffle=True), DataLoader(held_out, 512)
trainer.fit(Classifier(), *loaders, ckpt_path=args.ckpt_path)
print(f"best accuracy {best.best_model_score:.1%}")
torch.save(torch.load(best.best_model_path)["state_dict"], args.export / "weights.pt")
