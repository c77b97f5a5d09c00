"""The picture of a run's learning curves."""

from typing import IO

from pyg_magna.tasks.base import Metrics


def draw_curves(file: IO[bytes], *, histories: list[list[Metrics]], metric: str) -> None:
    """One line per seed, with a dot at its best validation score."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    loss, score = figure.subplots(1, 2)
    for history in histories:
        epochs, values = ([entry[name] for entry in history] for name in ("epoch", metric))
        loss.plot(epochs, [entry["train_loss"] for entry in history], linewidth=0.8)
        best = values.index(max(values))
        score.plot(epochs, values, linewidth=0.8, marker="o", markevery=[best])
    loss.set(xlabel="Epoch", ylabel="Training loss")
    score.set(xlabel="Epoch", ylabel=f"Validation {metric.replace('_', ' ')}")
    figure.savefig(file, format="png", dpi=120)
