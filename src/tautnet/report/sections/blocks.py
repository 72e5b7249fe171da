"""The building blocks of a section. Every string is plain text: only the template produces markup."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

from tautnet.plots.chart import Chart

type TableCell = str | tuple[str, str]  # text, or text and a note in smaller type below it

MAX_RANKING_ROWS = 500  # in a table of candidates or grid points


@dataclass(frozen=True)
class FigureBlock:
    kind: ClassVar = "figure"
    chart: Chart
    caption: str = ""

    @property
    def title(self) -> str:
        return self.chart.axes[0].get_title("left")


@dataclass(frozen=True)
class TableBlock:
    kind: ClassVar = "table"
    header: Sequence[str]
    rows: Sequence[Sequence[TableCell]]
    _: KW_ONLY
    title: str = ""
    caption: str = ""
    text_column_count: int = 1  # the columns after these are numeric, and aligned right
    collapsed: bool = False  # until the reader clicks the title


@dataclass(frozen=True)
class CodeBlock:
    kind: ClassVar = "code"
    lines: Sequence[str]
    wrap: bool = False


@dataclass(frozen=True)
class TextBlock:
    kind: ClassVar = "text"
    paragraphs: Sequence[str]


type Block = FigureBlock | TableBlock | CodeBlock | TextBlock


@dataclass(frozen=True)
class Section:
    title: str
    paragraphs: Sequence[str] = ()
    _: KW_ONLY
    two_column_blocks: Sequence[Block] = ()  # stacked on a narrow screen
    full_width_blocks: Sequence[Block] = ()
