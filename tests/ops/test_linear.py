"""The CPU's own matrix product."""

import pytest
import torch
import torch.nn.functional as F
from torch.autograd.functional import hvp
from torch.utils.flop_counter import FlopCounterMode

from pyg_magna.kernels.cpu import product
from pyg_magna.ops import linear
from pyg_magna.ops.projection import multiply
from tests.support import assert_close, assert_same_function, features


def ours(x, weight):
    return linear.linears(x, [weight], [None])[0]


@pytest.fixture(autouse=True)
def always(monkeypatch):
    monkeypatch.setattr(linear, "_pays", lambda *args: True)


@pytest.mark.parametrize(
    "rows, terms, width", [(1, 1, 1), (53, 7, 47), (2999, 130, 65), (5, 300, 3)]
)
def test_products_and_gradients(rows, terms, width):
    shapes = {"x": (rows, terms), "weight": (width, terms), "second": (width + 1, terms)}
    inputs = {name: features(*shape, dtype=torch.float) for name, shape in shapes.items()}
    x, *weights = inputs.values()
    expected = F.linear(x.double(), torch.cat(weights).double())
    assert_same_function(torch.cat(linear.linears(x, weights, [None, None]), 1), expected, inputs)


def test_strided_factors_and_an_expanded_gradient():
    x, weight = features(14, 200, dtype=torch.float), features(7, 5, dtype=torch.float)
    found, expected = (
        torch.autograd.grad(function(x[::2].T, weight.T).sum(), (x, weight))
        for function in (ours, F.linear)
    )
    for a, b in zip(found, expected, strict=True):
        assert_close(a, b)


def test_second_derivatives():
    inputs = torch.randn(20, 4), torch.randn(3, 4)
    found, expected = (
        hvp(lambda *xs, f=function: f(*xs).sin().sum(), inputs, inputs)[1]
        for function in (ours, F.linear)
    )
    for a, b in zip(found, expected, strict=True):
        assert_close(a, b)


def test_the_thread_count_changes_no_bit():
    a, b, threads = torch.randn(9000, 20), torch.randn(9000, 33), torch.get_num_threads()
    results = []
    for count in 1, 3:
        torch.set_num_threads(count)
        results.append(product.product(a.T, b))
    torch.set_num_threads(threads)
    assert torch.equal(*results)


def test_a_bias_is_added():
    inputs = {"x": (20, 4), "weight": (3, 4), "bias": (3,)}
    inputs = {name: features(*shape, dtype=torch.float) for name, shape in inputs.items()}
    assert_same_function(multiply(*inputs.values()), F.linear(*inputs.values()), inputs)


def test_batched_gradients_and_dispatch_modes_go_to_torch():
    x, weight = features(20, 4, dtype=torch.float), features(3, 4, dtype=torch.float)
    seeds = torch.randn(2, 20, 3)
    (found,) = torch.autograd.grad(ours(x, weight), x, seeds, is_grads_batched=True)
    assert_close(found, seeds @ weight)
    with FlopCounterMode(display=False) as counter:
        ours(x, weight)
    assert counter.get_total_flops() == 2 * 20 * 4 * 3
