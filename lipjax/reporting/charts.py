"""Line charts as SVG."""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lipjax.reporting.marking import shortened

_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "lipjax",
    "text.parse_math": False,  # A file's name is no formula.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.alpha": 0.3,
}


class Line(NamedTuple):
    name: str
    x: Any
    y: Any
    colour: int
    is_dashed: bool = False
    has_dots: bool = True
    notes: Sequence[str] = ()
    """One beside each point."""


def chart(lines: Sequence[Line], x_label: str, y_label: str, as_steps: bool = False) -> str:
    """Steps count things against a logarithmic time. Other lines are percentages."""
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(9, 3.6), layout="constrained")
        axes = figure.subplots()
        shape: Any = {"drawstyle": "steps-post"} if as_steps else {"marker": "o", "markersize": 4, "clip_on": False}
        drawn = []
        for _, x, y, colour, is_dashed, has_dots, notes in lines:
            drawn += axes.plot(x, y, "--" if is_dashed else "-", color=f"C{colour}", **(shape if has_dots else {}))
            for note, point in zip(notes, zip(x, y, strict=True), strict=False):
                axes.annotate(note, point, xytext=(4, 4), textcoords="offset points", fontsize=8)
        axes.set(
            xlabel=x_label, ylabel=y_label, xscale="log" if as_steps else "linear", ylim=(0, None if as_steps else 100)
        )
        if as_steps or all(float(x).is_integer() for line in lines for x in line.x):
            (axes.yaxis if as_steps else axes.xaxis).set_major_locator(MaxNLocator(integer=True))
        axes.grid()
        figure.legend(drawn, [shortened(line.name, 48) for line in lines], loc="outside right upper", frameon=False)
        svg = io.StringIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return svg.getvalue()[svg.getvalue().index("<svg") :]
