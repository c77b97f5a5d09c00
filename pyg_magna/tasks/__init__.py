"""Training and evaluation, as the command line does them."""

from pyg_magna.tasks.answers.run import Run, load
from pyg_magna.tasks.data.reading import Reading
from pyg_magna.tasks.data.triples import KnowledgeGraph, read_triples
from pyg_magna.tasks.kg.predict import Chain, ExplainedPrediction, Prediction, predict
from pyg_magna.tasks.training.run import train
from pyg_magna.tasks.tuning.tune import Tuned, tune

__all__ = [
    "Chain",
    "ExplainedPrediction",
    "KnowledgeGraph",
    "Prediction",
    "Reading",
    "Run",
    "Tuned",
    "load",
    "predict",
    "read_triples",
    "train",
    "tune",
]
