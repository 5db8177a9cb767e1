"""A classifier with one hidden layer and dropout, and Adam to train it."""

import numpy as np

Arrays = dict[str, np.ndarray]


def initial_weights(hidden: int, rng: np.random.Generator) -> Arrays:
    return {
        "w1": rng.normal(0, (2 / 64) ** 0.5, (64, hidden)),
        "b1": np.zeros(hidden),
        "w2": rng.normal(0, (1 / hidden) ** 0.5, (hidden, 10)),
        "b2": np.zeros(10),
    }


def predict(weights: Arrays, images: np.ndarray) -> np.ndarray:
    hidden = np.maximum(images @ weights["w1"] + weights["b1"], 0)
    return (hidden @ weights["w2"] + weights["b2"]).argmax(axis=1)


def mean_loss(weights: Arrays, images: np.ndarray, labels: np.ndarray) -> float:
    hidden = np.maximum(images @ weights["w1"] + weights["b1"], 0)
    logits = hidden @ weights["w2"] + weights["b2"]
    right = logits[np.arange(len(labels)), labels]
    return float((np.logaddexp.reduce(logits, axis=1) - right).mean())


def loss_and_gradients(
    weights: Arrays, images: np.ndarray, labels: np.ndarray, rng: np.random.Generator
) -> tuple[float, Arrays]:
    before = images @ weights["w1"] + weights["b1"]
    gate = (before > 0) * (rng.random(before.shape) < 0.8) / 0.8
    hidden = before * gate
    logits = hidden @ weights["w2"] + weights["b2"]
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    chances = odds / odds.sum(axis=1, keepdims=True)
    loss = -np.log(chances[np.arange(len(labels)), labels]).mean()
    d_logits = (chances - np.eye(10)[labels]) / len(labels)
    d_before = d_logits @ weights["w2"].T * gate
    return float(loss), {
        "w1": images.T @ d_before,
        "b1": d_before.sum(axis=0),
        "w2": hidden.T @ d_logits,
        "b2": d_logits.sum(axis=0),
    }


def adam_step(weights: Arrays, moments: Arrays, gradients: Arrays, lr: float, step: int) -> None:
    for name, gradient in gradients.items():
        mean = moments[f"{name}.mean"] = 0.9 * moments.get(f"{name}.mean", 0) + 0.1 * gradient
        square = 0.999 * moments.get(f"{name}.square", 0) + 0.001 * gradient**2
        moments[f"{name}.square"] = square
        scale = np.sqrt(square / (1 - 0.999**step)) + 1e-8
        weights[name] -= lr * mean / (1 - 0.9**step) / scale
