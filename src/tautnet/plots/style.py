"""The figures' colors, dimensions and matplotlib settings."""

import contextlib
from collections.abc import Iterator
from typing import Any

import matplotlib
import numpy as np
from numpy.typing import NDArray

from tautnet.plots.heatmap import is_dark

# page.css has the same colors.
TEXT_COLOR = "#1d2430"
MUTED_TEXT_COLOR = "#5b6472"
GRID_COLOR = "#e3e6ea"
SURFACE_COLOR = "#f6f7f9"
BLUE = "#246eaa"
ORANGE = "#d9590c"
GRAY = "#98a1ad"

DASHED = (0, (3, 2))

# In points. At about this size, a panel fills half of the page's width, or a phone's screen.
PANEL_WIDTH = 310.0
PLOT_HEIGHT = 220.0
FONT_SIZE = 8.5
LINE_HEIGHT = 15.0
PADDING = 5.0

_RC_PARAMS = {
    "font.size": FONT_SIZE,
    "text.parse_math": False,
    "text.color": TEXT_COLOR,
    "axes.edgecolor": GRAY,
    "axes.labelcolor": MUTED_TEXT_COLOR,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.axisbelow": True,
    "grid.color": GRID_COLOR,
    "xtick.color": MUTED_TEXT_COLOR,
    "ytick.color": MUTED_TEXT_COLOR,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.major.pad": PADDING,
    "lines.markersize": 4,
    "legend.frameon": False,
    "svg.fonttype": "none",  # the browser's fonts cover more scripts than matplotlib's
}


@contextlib.contextmanager
def apply_style() -> Iterator[None]:
    """Override all of the user's matplotlib settings, which could otherwise send labels through TeX."""
    defaults: dict[Any, Any] = {
        name: value for name, value in dict.items(matplotlib.rcParamsDefault) if name != "backend"
    }
    with matplotlib.rc_context():
        dict.update(matplotlib.rcParams, defaults)  # skips validation, which takes 10 ms for the 300 defaults
        matplotlib.rcParams.update(_RC_PARAMS)  # type: ignore[arg-type]
        yield


def _parse_hex_color(color: str) -> NDArray[Any]:
    return np.array(list(bytes.fromhex(color.removeprefix("#"))))


def compute_tints(color: str, intensities: NDArray[Any]) -> NDArray[np.float64]:
    """Return RGB values from 0 to 255, interpolated from SURFACE_COLOR at intensity 0 to `color` at 1."""
    start = _parse_hex_color(SURFACE_COLOR)
    end = _parse_hex_color(color)
    return np.asarray(start + np.clip(intensities, 0, 1)[..., None] * (end - start), np.float64)


def get_contrasting_color(background_rgb: NDArray[Any]) -> str:
    """Return a text color that is legible on `background_rgb`."""
    return "white" if is_dark(background_rgb) else TEXT_COLOR
