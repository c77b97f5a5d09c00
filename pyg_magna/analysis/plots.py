"""Plots of the discrepancy and of the spectrum."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from pyg_magna.analysis.figures import literal_legend, new_figure
from pyg_magna.analysis.spectrum import Spectrum

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_discrepancy(discrepancies: Mapping[str, Tensor], bins: int = 40) -> "Figure":
    """A histogram over nodes and heads for each named result of ``attention_discrepancy``."""
    samples = [values.detach().cpu().double().flatten() for values in discrepancies.values()]
    if not samples or not all(len(values) and values.isfinite().all() for values in samples):
        raise ValueError("'discrepancies' must map one or more names to finite, non-empty tensors")
    edges = np.linspace(0, max(float(values.max()) for values in samples) or 1, bins + 1)
    figure = new_figure(6.4, 4)
    axes, handles, labels = figure.subplots(), [], []
    for name, values in zip(discrepancies, samples, strict=True):
        shares = np.histogram(values.numpy(), edges)[0] / len(values)
        handles.append(axes.stairs(shares, edges, linewidth=2))
        labels.append(f"{name}, mean {values.mean():.2g}")
    axes.set(xlabel="Discrepancy from uniform attention", ylabel="Share of nodes", yscale="log")
    literal_legend(axes, handles, labels)
    return figure


def plot_spectrum(spectrum: Spectrum) -> "Figure":
    """Both sets of eigenvalues in the complex plane, and their sizes in falling order."""
    figure = new_figure(10, 4.6)
    plane, sizes = figure.subplots(1, 2)
    circle = np.exp(1j * np.linspace(0, 2 * np.pi, 200))
    plane.plot(circle.real, circle.imag, color="0.8", linewidth=1)
    for label, tensor in zip(("One hop", "After diffusion"), spectrum, strict=True):
        values = tensor.numpy()
        plane.scatter(values.real, values.imag, s=10, alpha=0.6, linewidths=0)
        sizes.plot(np.arange(len(values)) + 1, np.sort(abs(values))[::-1], label=label)
    plane.set(xlabel="Real part", ylabel="Imaginary part", aspect="equal")
    plane.locator_params(nbins=5)
    sizes.set(xlabel="Rank", ylabel="Absolute value", ylim=(0, None))
    sizes.legend(frameon=False)
    figure.suptitle("Eigenvalues of the attention matrix")
    return figure
