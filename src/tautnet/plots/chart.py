"""The figure class, text measurement, and the layout that all figures share.

Margins are computed from the widths of the labels. matplotlib's layout engines would double the cost of a figure.
"""

import functools
import io
import re
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.ft2font import LoadFlags
from matplotlib.text import Text
from numpy.typing import NDArray

from tautnet.common.text import escape_control_characters
from tautnet.plots.style import FONT_SIZE, LINE_HEIGHT, PADDING, PANEL_WIDTH, PLOT_HEIGHT, apply_style

POINTS_PER_INCH = 72
TITLE_HEIGHT = 24.0
TITLE_FONT_SIZE = 10
BOLD_WIDTH_FACTOR = 1.15
MISSING_GLYPH_WIDTH = 1.1  # in ems: that of a CJK character


class Chart(Figure):
    """A matplotlib figure that a notebook displays without pyplot."""

    def to_svg(self, id_salt: str = "figure") -> str:
        """Return an <svg> element to embed in HTML. Each figure on a page needs a different `id_salt`."""
        with apply_style(), matplotlib.rc_context({"svg.hashsalt": id_salt}):
            document = self._render("svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))).decode()
        element = document[document.index("<svg") :]
        # The style sheet would apply to the whole page, and the group IDs would not be unique there.
        element = re.sub(r'<style .*?</style>|(?<=<g) id="[^"]*"', "", element, flags=re.DOTALL)
        return re.sub(r">\s*\n\s*<", "><", element)

    def _repr_svg_(self) -> str:
        return self.to_svg()

    def _repr_png_(self) -> bytes:
        with apply_style():
            return self._render("png", dpi=120)

    def _render(self, file_format: str, **savefig_kwargs: Any) -> bytes:
        buffer = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            self.savefig(buffer, format=file_format, **savefig_kwargs)
        return buffer.getvalue()


@functools.lru_cache(maxsize=4096)
def _get_advance_width(character: str) -> float:
    """Return the width of `character` in ems."""
    font = get_font(findfont(FontProperties(family=["DejaVu Sans"])))
    glyph_index = font.get_char_index(ord(character))
    if not glyph_index:
        return MISSING_GLYPH_WIDTH
    font.set_size(100, POINTS_PER_INCH)
    return font.load_glyph(glyph_index, LoadFlags.NO_HINTING).linearHoriAdvance / 65536 / 100  # 16.16 fixed point


def measure_width(*texts: str, font_size: float = FONT_SIZE) -> float:
    """Return the width of the widest of `texts`, in points."""
    return font_size * max((sum(map(_get_advance_width, text)) for text in texts), default=0)


def truncate_to_width(text: str, max_width: float, font_size: float = FONT_SIZE) -> str:
    """Return `text` escaped, on one line of `max_width` points. Cut its middle, as names often differ at the end."""
    escaped = escape_control_characters(text)
    truncated = escaped
    kept_length = min(len(escaped), int(max_width / font_size * 3))
    while kept_length > 1 and (
        len(truncated) > kept_length + 1 or measure_width(truncated, font_size=font_size) > max_width
    ):
        kept_length -= 1
        suffix_length = kept_length // 3
        truncated = f"{escaped[: kept_length - suffix_length]}…{escaped[len(escaped) - suffix_length :]}"
    return truncated


def create_panels(panel_count: int) -> list[Axes]:
    """Return the axes of a new chart, for `layout_panels` to position."""
    chart = Chart()
    return [chart.add_axes((0, 0, 1, 1)) for _ in range(panel_count)]


def create_panel() -> Axes:
    return create_panels(1)[0]


class _Margins(NamedTuple):
    """The space around a panel's plot area, in points."""

    left: float
    right: float
    top: float
    bottom: float


def _measure_tick_labels(labels: Sequence[Text]) -> float:
    if not labels:
        return 0
    return measure_width(*(label.get_text() for label in labels), font_size=float(labels[0].get_fontsize()))


def _compute_margins(axes: Axes, *, has_x_label: bool, has_y_label: bool, has_legend: bool) -> _Margins:
    left = _measure_tick_labels(axes.get_yticklabels()) + PADDING
    if has_y_label:
        left += LINE_HEIGHT

    x_tick_labels = axes.get_xticklabels()
    x_tick_width = _measure_tick_labels(x_tick_labels)
    if x_tick_labels and x_tick_labels[0].get_rotation() > 0:
        right = PADDING
        bottom = x_tick_width + PADDING
    else:
        right = max(PADDING, min(x_tick_width / 2, 20))  # the last label overhangs the plot area
        bottom = LINE_HEIGHT if x_tick_labels else 0
    if has_x_label:
        bottom += LINE_HEIGHT

    top = TITLE_HEIGHT
    if has_legend:
        top += LINE_HEIGHT + PADDING
    return _Margins(left=left, right=right, top=top, bottom=bottom + 2)


def layout_panels(
    panels: Sequence[Axes],
    titles: Sequence[str],
    *,
    x_label: str = "",
    y_label: str = "",
    plot_height: float = PLOT_HEIGHT,
    legend: bool = False,
) -> Chart:
    """Position `panels` side by side, label them, and return their chart. They must have the same ticks."""
    margins = _compute_margins(panels[0], has_x_label=bool(x_label), has_y_label=bool(y_label), has_legend=legend)
    plot_width = PANEL_WIDTH - margins.left - margins.right
    panel_stride = PANEL_WIDTH + 2 * PADDING
    chart_width = len(panels) * panel_stride
    chart_height = margins.bottom + plot_height + margins.top + 2 * PADDING
    chart = panels[0].get_figure()
    assert isinstance(chart, Chart)
    chart.set_size_inches(chart_width / POINTS_PER_INCH, chart_height / POINTS_PER_INCH)

    left_edge = -margins.left / plot_width  # of the panel, in axes coordinates
    title_y = 1 + (margins.top - 11) / plot_height
    for index, (axes, title) in enumerate(zip(panels, titles, strict=True)):
        x = index * panel_stride + PADDING + margins.left
        y = PADDING + margins.bottom
        axes.set_position((x / chart_width, y / chart_height, plot_width / chart_width, plot_height / chart_height))
        truncated_title = truncate_to_width(title, PANEL_WIDTH / BOLD_WIDTH_FACTOR, TITLE_FONT_SIZE)
        axes.set_title(truncated_title, x=left_edge, y=title_y, pad=0, loc="left", size=TITLE_FONT_SIZE, weight="bold")
        axes.set_xlabel(truncate_to_width(x_label, plot_width), va="bottom")
        axes.set_ylabel(truncate_to_width(y_label, plot_height + LINE_HEIGHT), va="top")
        axes.xaxis.set_label_coords(0.5, (2 - margins.bottom) / plot_height)
        axes.yaxis.set_label_coords(left_edge, 0.5)
        if legend:
            location = (left_edge, 1 + 2 * PADDING / plot_height)
            axes.legend(loc=location, ncols=4, borderpad=0, handlelength=1.6, handletextpad=0.5, columnspacing=1.4)
    return chart


def draw_cells(axes: Axes, colors: NDArray[Any], mask: NDArray[np.bool_] | None = None) -> None:
    """Draw `colors` (rows, columns, RGB from 0 to 255) as a grid, where `mask` is true.

    Cells are centered on integer coordinates, with row 0 at the top.
    """
    row_count, column_count = colors.shape[:2]
    if mask is None:
        mask = np.ones((row_count, column_count), bool)
    centers = np.argwhere(mask)[:, None, ::-1]
    corners = centers + 0.5 * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
    line_width = 1.0 if max(row_count, column_count) <= 16 else 0.4
    axes.add_collection(PolyCollection(list(corners), facecolors=colors[mask] / 255, edgecolors="white", lw=line_width))
    axes.set(xlim=(-0.5, column_count - 0.5), ylim=(row_count - 0.5, -0.5))
    axes.spines[:].set_visible(False)
