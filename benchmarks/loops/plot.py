"""The plot on the page about loops."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.ticker import MultipleLocator, PercentFormatter

from benchmarks.loops.replies import Result

BLUE, GREY = "#0b61d6", "#5f6670"


def draw(ours: Mapping[str, Result], peers: Mapping[str, Result], path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for results, style, colour, label in (ours, "o-", BLUE, "loop, {}"), (peers, "o", GREY, "{}"):
        points = [(result.healthy.share, result.caught.share) for result in results.values()]
        axes.plot(*zip(*points, strict=True), style, color=colour, clip_on=False)
        for name, point in zip(results, points, strict=True):
            side, offset = ("right", -7) if point[0] > 0.1 else ("left", 7)
            axes.annotate(
                label.format(name),
                point,
                xytext=(offset, -9),
                textcoords="offset points",
                horizontalalignment=side,
                color=colour,
            )
    axes.set(xlabel="Repetitive but healthy replies stopped", ylabel="Loops caught", ylim=(0, 1))
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.xaxis.set_major_locator(MultipleLocator(0.02))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "loops"}):
        figure.savefig(path, metadata={"Date": None})
