"""The figure of the fit suite: error against time, both relative to CatBoost's on the same table."""

from pathlib import Path
from statistics import geometric_mean

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from benchmarks.libraries import LIBRARIES
from benchmarks.results import Row

# The linear model is left out, as its errors would flatten the rest.
COLORS = {"tautnet": "#0072b2", "realmlp": "#d55e00"}


def save_accuracy_plot(rows: list[Row], path: Path) -> None:
    figure = Figure(figsize=(7.5, 4.6), layout="constrained")
    axes = figure.subplots()
    for library, color in COLORS.items():
        timed_rows = [row for row in rows if f"{library}_call" in row and "catboost_call" in row]
        if not timed_rows:
            continue
        times = [row[f"{library}_call"] / row["catboost_call"] for row in timed_rows]
        errors = [row["catboost_error_ratio"] / row.get(f"{library}_error_ratio", 1) for row in timed_rows]
        axes.scatter(times, errors, 18, color, alpha=0.45, linewidths=0)
        label = f"{LIBRARIES[library].label}, {len(timed_rows)} tables"
        axes.scatter(geometric_mean(times), geometric_mean(errors), 110, color, "D", edgecolors="white", label=label)
        for row, time, error in zip(timed_rows, times, errors, strict=True):
            if library == "tautnet" and abs(error - 1) > 0.05:
                axes.annotate(row["name"], (time, error), (4, 3), textcoords="offset points", fontsize=8, color=color)
    axes.scatter(1, 1, 110, "black", marker="D", edgecolors="white", label="CatBoost", zorder=3)
    for draw_line in (axes.axhline, axes.axvline):
        draw_line(1, color="0.7", linewidth=0.8, zorder=0)
    axes.set(xscale="log", xlabel="Training time over CatBoost's", ylabel="Test error over CatBoost's")
    axes.xaxis.set(major_formatter=FuncFormatter(lambda value, _: f"{value:g}"), minor_formatter=NullFormatter())
    axes.set_title("A dot is a table, and a diamond their geometric mean. Lower left is better.", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=130)
