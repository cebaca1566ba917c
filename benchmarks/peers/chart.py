#!/usr/bin/env python3
"""Draws the manual's chart of tbe's speed-up on a GPU, from the JSON that gpu.py writes."""

import argparse
import json
from pathlib import Path

import matplotlib
from gpu_results import Result
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_OURS, _INK = "#2a78c8", "#333333"


def draw(axes: Axes, title: str, results: list[Result], limit: float) -> None:
    rows = range(len(results))
    axes.barh(rows, [result.speedup for result in results], 0.62, color=_OURS, label="tbe")
    floors = [(result.best_peer or 0) / (result.floor or float("nan")) for result in results]
    axes.plot(floors, rows, "|", color=_INK, markersize=13, label="memory floor")
    axes.axvline(1, color=_INK, linewidth=0.8, linestyle="--", label="best peer")
    for row, result in enumerate(results):
        text = f"{result.speedup:.2f}x  ({result.tbe:.1f} / {result.best_peer:.1f} µs)"
        axes.text(1.01, row, text, va="center", transform=axes.get_yaxis_transform())
    axes.set_yticks(rows, [result.name for result in results])
    axes.set(xlim=(0, limit), ylim=(len(results) - 0.5, -0.5))
    axes.set_title(title, loc="left", fontweight="bold")
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(axis="y", length=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("svg", type=Path)
    arguments = parser.parse_args()
    run = json.loads(arguments.json.read_text())
    results = [Result(**result) for result in run["results"]]
    if missing := [result.name for result in results if result.speedup is None]:
        parser.error(f"no comparison was made for {', '.join(missing)}")
    groups = {
        "Sequence lookups": [result for result in results if result.op != "sum"],
        "Pooled lookups": [result for result in results if result.op == "sum"],
    }
    groups = {title: group for title, group in groups.items() if group}
    limit = 1.05 * max((r.best_peer or 0) / min(r.tbe or 1e9, r.floor or 1e9) for r in results)

    # These settings keep text as text in the SVG, and make the same figures give the same file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tbe", "font.size": 9})
    figure = Figure(figsize=(8.5, 1.5 + 0.27 * len(results)), layout="constrained")
    heights = [len(group) for group in groups.values()]
    panels = figure.subplots(len(groups), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (title, group) in zip(panels, groups.items(), strict=True):
        draw(axes, title, group, limit)
    panels[0].legend(loc="upper right", frameon=False)
    panels[-1].set_xlabel(f"Speed over the best peer's, on one {run['gpu']}")
    figure.savefig(arguments.svg, metadata={"Date": None})


if __name__ == "__main__":
    main()
