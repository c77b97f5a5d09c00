"""Asking a run on a knowledge graph."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pyg_magna.errors import UsageError
from pyg_magna.tasks.answers.base import Answers
from pyg_magna.tasks.data.reading import Reading
from pyg_magna.tasks.kg.evaluate import evaluate
from pyg_magna.tasks.kg.predict import ExplainedPrediction, Prediction, Predictor, embed, predict
from pyg_magna.tasks.training.result import Result


class TripleAnswers(Answers):
    def predict(
        self,
        data: Any,
        *,
        queries: str | Path | None = None,
        top: int = 10,
        new: bool = False,
        **query: Any,
    ) -> list[Prediction] | list[ExplainedPrediction] | list[list[Prediction]]:
        if query:
            if queries is not None:
                raise UsageError("give either 'queries' or one query, not both")
            return predict(self.best, top=top, new=new, data=data, **query)
        predictor = Predictor(self.best, data)
        if queries is not None:
            asked = torch.tensor(predictor.read(Path(queries))[1])
        elif not len(asked := predictor.graph.facts.held_out["test"][:, :2]):
            raise UsageError("there are no test facts to complete, so give a query or 'queries'")
        return list(predictor.answers(asked, top=top, new=new))

    def embed(self, data: Any, **options: Any) -> Tensor:
        Reading.checked(options).allow_only(data="triples")
        return embed(self.best, data=data)[1]

    def evaluate(self, data: Any, **options: Any) -> Result:
        Reading.checked(options).allow_only(data="triples")
        return {"test": evaluate(list(self.seeds.values()), data=data), "scored": "the test facts"}

    def ids(self) -> list[str]:
        return self.best.extras["entities"]
