"""The models that ``--model`` can name."""

from pyg_magna.nn import MAGNABlock, MAGNAConv, PathMAGNA
from pyg_magna.tasks.kg.embeddings import DistMult, MAGNADistMult
from pyg_magna.tasks.kg.path_model import PathCompletion
from pyg_magna.tasks.settings.options import Model

MODELS = {
    "path-magna": Model(PathCompletion, passes_to=[PathMAGNA]),
    "magna": Model(
        MAGNADistMult, passes_to=[MAGNABlock, MAGNAConv], ignores=["embedding_batch_size"]
    ),
    "distmult": Model(DistMult, ignores=["attention_decay", "embedding_batch_size"]),
}
