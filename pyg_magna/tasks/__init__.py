"""Training and evaluation, as the command line does them."""

from pyg_magna.tasks.data.triples import KnowledgeGraph, read_triples
from pyg_magna.tasks.kg.predict import Prediction, predict
from pyg_magna.tasks.training.run import Run, train
from pyg_magna.tasks.tuning.tune import Tuned, tune

__all__ = [
    "KnowledgeGraph",
    "Prediction",
    "Run",
    "Tuned",
    "predict",
    "read_triples",
    "train",
    "tune",
]
