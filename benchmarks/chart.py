"""Draws the README's chart from the --json files of run.py and accuracy.py.

python benchmarks/chart.py speed.json accuracy.json docs/results.png
"""

import json
import sys
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from peers import FTRS_VARIANTS

BLUE, ORANGE, GREY, GREEN = "#2a78d6", "#eb6834", "#8a8a85", "#1b9e77"
# load-mmap's ratio would dominate the axis, and the other two repeat vectors-skipgram.
EXCLUDED_WORKLOADS = ("load-mmap", "vectors-5-epochs", "vectors-word2vec")


def draw_ratios(axes: Any, workloads: dict[str, Any], title: str) -> None:
    """Draw a bar for each workload, labelled with its ratio and its fastest peer."""
    ratios, labels = [], []
    for results in workloads.values():
        seconds, peer = min((x["seconds"], k) for k, x in results.items() if k not in FTRS_VARIANTS)
        ratios.append(seconds / results["ftrs"]["seconds"])
        labels.append(f"{ratios[-1]:.1f}× {peer}")
    axes.bar_label(axes.barh(list(workloads), ratios, color=BLUE, height=0.65), labels, padding=3)
    axes.set_title(title, loc="left")
    axes.set_xticks([])
    axes.margins(x=0.45, y=0.02)


def main(speed_path: str, accuracy_path: str, output_path: str) -> None:
    speed, accuracy = (json.loads(Path(path).read_text()) for path in (speed_path, accuracy_path))
    figure, panels = plt.subplot_mosaic(
        [["default", "accuracy"], ["fasttext", "fasttext"]],
        figsize=(11, 9),
        height_ratios=(2, 3),
        layout="constrained",
    )
    speed = {name: results for name, results in speed.items() if name not in EXCLUDED_WORKLOADS}
    for panel, title in (("default", "No options"), ("fasttext", "fastText's recipe and models")):
        workloads = {x: speed[x] for x in speed if ("default" in x) == (panel == "default")}
        draw_ratios(panels[panel], workloads, f"{title}: times faster than the fastest peer")

    accuracy_axes = panels["accuracy"]
    series = [
        ("fasttext", "fastText", ORANGE, "s"),
        ("svm", "TF-IDF SVM", GREY, "D"),
        ("model2vec", "model2vec", GREEN, "^"),
        ("ftrs", "ftrs", BLUE, "o"),
    ]
    for offset, (key, name, colour, marker) in enumerate(series):
        scores = [row["quality"] for row in accuracy[key].values()]
        y_positions = [i + 0.15 * (offset - 1.5) for i in range(len(scores))]
        accuracy_axes.scatter(
            scores,
            y_positions,
            color=colour,
            marker=marker,
            label=f"{name}, mean {sum(scores) / len(scores):.3f}",
        )
    accuracy_axes.set_yticks(range(len(accuracy["ftrs"])), list(accuracy["ftrs"]))
    accuracy_axes.set_title("Accuracy with no options", loc="left")
    accuracy_axes.set_xlim(0, 1)
    accuracy_axes.grid(axis="y", color="#e5e5e0")
    accuracy_axes.set_axisbelow(True)
    accuracy_axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.07), ncols=2, frameon=False)
    for axes in panels.values():
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(output_path, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
