"""Draws the benchmark's chart."""

from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from bench.frame import Chart

COLOURS = ["#9aa0a6", "#5f6368", "#1f6fb2", "#e8873a"]


def draw(chart: Chart, file: Path) -> None:
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.subplots()
    groups = list(next(iter(chart.seconds.values())))
    places, width = np.arange(len(groups)), 0.84 / len(chart.seconds)
    for number, (builder, seconds) in enumerate(chart.seconds.items()):
        heights = [seconds[group] for group in groups]
        bars = axes.bar(places + number * width, heights, width, label=builder, color=COLOURS[number])
        axes.bar_label(bars, fmt="%.1f", fontsize=8, padding=2)
    axes.set_xticks(places + width * (len(chart.seconds) - 1) / 2, groups)
    axes.set(title=chart.title, ylabel="Seconds (lower is better)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    # Text stays text and ids stay the same, so that a new chart differs only where its figures do.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": chart.name}):
        figure.savefig(file, metadata={"Date": None, "Creator": None})
