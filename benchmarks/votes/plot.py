"""The plot on the page about evaluations."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

STYLES = (("#0b61d6", "o-"), ("#c2570c", "s-"), ("#15803d", "^-"), ("#5f6670", "x:"))

Curve = Mapping[float, tuple[float, float, float]]


def draw(curves: Mapping[str, Curve], ceiling: float, path: Path) -> None:
    """Accuracy against tokens. The first curve is ours, and has its leads marked."""
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for (name, curve), (colour, style) in zip(curves.items(), STYLES, strict=True):
        right, _, tokens = zip(*curve.values(), strict=True)
        axes.plot(tokens, right, style, color=colour, label=name, markersize=5)
    for lead, (right, _, tokens) in next(iter(curves.values())).items():
        if lead in (2, 3, 4):
            place = {"xytext": (-4, 5), "textcoords": "offset points", "ha": "right"}
            axes.annotate(f"lead {lead}", (tokens, right), color=STYLES[0][0], **place)
    axes.axhline(ceiling, color="black", linewidth=0.7, label="All the samples")
    axes.set(xlabel="Tokens, as a share of all the samples'", ylabel="Questions right")
    axes.set(xlim=(0, 62), ylim=(ceiling - 2, ceiling + 0.4))
    axes.xaxis.set_major_formatter(PercentFormatter(decimals=0))
    axes.yaxis.set_major_formatter(PercentFormatter(decimals=1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    axes.legend(loc="lower right", frameon=False)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "votes"}):
        figure.savefig(path, metadata={"Date": None})
