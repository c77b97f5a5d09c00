"""Layers and models that release 0.3.0 saved whole, or as state dicts."""

from pathlib import Path

import pytest
import torch

from tests.nn.pickles.make import BUILDERS, build, run
from tests.support import assert_close


@pytest.fixture(scope="module")
def saved():
    return torch.load(Path(__file__).parent / "pickles/0.3.0.pt", weights_only=False)


@pytest.mark.parametrize("name", BUILDERS)
def test_they_load_and_run(name, saved, path):
    module, expected = saved[0][name], saved[1][name]
    assert type(module) is type(build(name))
    assert_close(run(name, module), expected)


@pytest.mark.parametrize("name", BUILDERS)
def test_a_seed_gives_the_same_parameters_in_the_same_order(name, saved):
    old, new = saved[0][name].state_dict(), build(name).state_dict()
    assert list(old) == list(new)  # An optimiser's saved state goes by this order.
    for key, value in old.items():
        assert_close(new[key], value)


def test_dropout_is_kept(saved):
    model = saved[0]["model"]
    assert model.dropout.p == model.blocks[0].dropout.p == 0.5 and not model.dropout.training
