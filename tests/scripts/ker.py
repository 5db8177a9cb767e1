"""Two Keras fits of 16 and 24 steps, with no word of resuming."""

import json
import os
from pathlib import Path

import signals  # First, as it speeds up the other imports.

# isort: split
import keras
import numpy as np
from keras import callbacks, layers

root, output = Path(os.environ["RESPOT_CHECKPOINT_DIR"]), Path(os.environ["RESPOT_OUTPUT_DIR"])
Path("best.keras").unlink(missing_ok=True)  # as on a new machine
keras.utils.set_random_seed(0)
x = np.random.normal(size=(48, 6)).astype("float32")
y = x[:, :1] - x[:, 1:2]


class Noisy(keras.utils.PyDataset):
    def __init__(self):
        super().__init__()
        self.order, self.noise = np.arange(32), np.random.default_rng(1)

    def __len__(self):
        return 4

    def __getitem__(self, index):
        rows = self.order[8 * index : 8 * index + 8]
        return x[rows] + self.noise.normal(0, 0.1) + np.random.normal(0, 0.1), y[rows]

    def on_epoch_end(self):
        np.random.shuffle(self.order)


class Probe(callbacks.Callback):
    step = 0

    def on_train_batch_begin(self, batch, logs=None):
        self.step += 1
        signals.note("steps", self.step)
        signals.at(f"step-{self.step}")


model = keras.Sequential(
    [
        keras.Input((6,)),
        layers.Dense(8),
        layers.BatchNormalization(),
        layers.Dropout(0.3),
        layers.Dense(1),
    ]
)
model.compile(keras.optimizers.Adam(0.02), "mse", metrics=["mae"])
probe, usual = Probe(), {"validation_data": (x[32:], y[32:]), "verbose": 0}
decay = callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.9)
backup = callbacks.BackupAndRestore(root / "backup")
first = model.fit(x[:32], y[:32], 8, epochs=4, callbacks=[probe, decay, backup], **usual)
between = np.random.normal()
watching = [  # Nothing counts as better than the first epoch, so it stops after the sixth.
    callbacks.EarlyStopping(patience=5, min_delta=100, restore_best_weights=True),
    callbacks.ReduceLROnPlateau(patience=2, min_delta=100, factor=0.5),
    callbacks.ModelCheckpoint("best.keras", save_best_only=True),
    callbacks.CSVLogger(output / "log.csv"),
]
second = model.fit(Noisy(), epochs=9, callbacks=[probe, *watching], **usual)
signals.at("export")

result = {
    "weights": [w.tolist() for w in model.get_weights()],
    "best": [w.tolist() for w in keras.models.load_model("best.keras").get_weights()],
    "history": [first.history, second.history, second.epoch],
    "random": [between, np.random.normal()],
    "log": (output / "log.csv").read_text(),
}
(output / "result.json").write_text(json.dumps(result))
