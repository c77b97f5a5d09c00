"""Training and evaluation, as the command line does them."""

from pyg_magna.tasks.kg.predict import predict
from pyg_magna.tasks.kg.triples import KnowledgeGraph, read_triples
from pyg_magna.tasks.run import Run, train

__all__ = ["KnowledgeGraph", "Run", "predict", "read_triples", "train"]
