"""The learning-curve picture."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from textenvs.run_folder import write_atomically

_COLUMNS = 4


def draw_curves(envs: Mapping[str, Any], title: str, path: Path) -> None:
    """Draw a panel for each environment and a line for each seed."""
    columns, rows = min(len(envs), _COLUMNS), -(-len(envs) // _COLUMNS)
    figure = Figure(figsize=(3.6 * columns + 0.4, 2.9 * rows + 0.4), layout="constrained")
    figure.suptitle(title, parse_math=False)
    for number, (name, env) in enumerate(envs.items()):
        axes = figure.add_subplot(rows, columns, number + 1)
        for seed, run in env["seeds"].items():
            axes.plot(*zip(*run["curve"], strict=True), label=f"seed {seed}")
        axes.set_title(name.removeprefix("textenvs/"), fontsize="medium", parse_math=False)
        axes.set(xlabel="turns", ylabel="" if number % columns else "validation score", ylim=(-0.02, 1.02))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    figure.axes[0].legend(frameon=False)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=130)
    write_atomically(path, picture.getvalue())
