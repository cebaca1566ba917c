#!/usr/bin/env python3
"""Draws the manual's chart of ids a second by threads, from cpu_scaling.py's JSON."""

import argparse
import json
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

# Each curve has its key in the results, its label, its colour and its style of line.
_CURVES = (
    ("touch", "only touching the rows", "#999999", ":"),
    ("move", "touching the rows and filling the output", "#333333", "--"),
    ("tbe", "tbe", "#2a78c8", "-"),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("svg", type=Path)
    arguments = parser.parse_args()
    run = json.loads(arguments.json.read_text())
    results = run["results"]
    threads = [result["threads"] for result in results]

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tbe", "font.size": 9})
    figure = Figure(figsize=(6.5, 3.8), layout="constrained")
    axes = figure.subplots()
    for key, label, color, line in _CURVES:
        speeds = [1e3 / result[key] for result in results]
        axes.plot(threads, speeds, line, marker="o", markersize=4, color=color, label=label)
    for result in results[1:]:
        text = f"{results[0]['tbe'] / result['tbe']:.1f}x"
        point = (result["threads"], 1e3 / result["tbe"])
        axes.annotate(text, point, (4, -11), textcoords="offset points", color=_CURVES[-1][2])
    axes.set(xlabel="Threads", ylabel="Million ids a second", xticks=threads, ylim=(0, None))
    axes.set_title(f"{run['workload']} on {run['processor']}", loc="left", fontweight="bold")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, reverse=True)
    figure.savefig(arguments.svg, metadata={"Date": None})


if __name__ == "__main__":
    main()
