"""The HTML report: one self-contained file that makes no network requests."""

import functools
import re
from collections.abc import Iterable
from importlib.metadata import version
from importlib.resources import files

from jinja2 import Environment, StrictUndefined, Template
from markupsafe import Markup

from tautnet.common.atomic_write import FilePath, atomic_write
from tautnet.common.diagnostics import Diagnostic
from tautnet.common.text import escape_control_characters
from tautnet.report.context import ReportContext, Result
from tautnet.report.sections.blocks import Section
from tautnet.report.sections.data import build_command_section, build_data_section
from tautnet.report.sections.evaluation import (
    build_error_section,
    build_importance_section,
    build_period_section,
    build_scores_block,
)
from tautnet.report.sections.fit import build_fit_sections, build_interval_section
from tautnet.report.sections.sweep import build_sweep_sections
from tautnet.report.summary import build_summary
from tautnet.report.text import quote_name
from tautnet.search.grid.result import SweepResult

MAX_EXPANDED_DIAGNOSTICS = 6
SCORE_INFLATING_KINDS = ("target_leakage", "duplicate_test_rows", "repeated_identifier")


def _escape_expression(value: object) -> object:
    """Escape control characters in each `{{ value }}`. Jinja's autoescaping then handles the markup."""
    return value if isinstance(value, Markup) else escape_control_characters(str(value))


@functools.cache
def _load_template() -> Template:
    package = files("tautnet.report")
    source = package.joinpath("page.html").read_text("utf-8")
    stylesheet = package.joinpath("page.css").read_text("utf-8")
    environment = Environment(autoescape=True, undefined=StrictUndefined, finalize=_escape_expression, trim_blocks=True)
    template_globals = {"stylesheet": Markup(stylesheet), "mark_safe": Markup, "version": version("tautnet")}
    unindented_source = re.sub(r"(?m)^ +", "", source)
    return environment.from_string(unindented_source, template_globals)


def _build_sections(result: Result, context: ReportContext, choice: str) -> list[Section]:
    if isinstance(result, SweepResult):
        sections = build_sweep_sections(result, choice)
        sections.append(build_error_section(result))
    else:
        sections = build_fit_sections(result, choice)
        sections.append(build_error_section(result))
        if result.coverage:
            sections.append(build_interval_section(result.coverage))
    if result.periods:
        sections.append(build_period_section(result, context))
    sections.append(build_importance_section(result))
    sections.append(build_data_section(result.search_data, context))
    if context.command:
        sections.append(build_command_section(context))
    return sections


def _format_diagnostics(diagnostics: Iterable[Diagnostic], context: ReportContext) -> list[str]:
    """Return the messages, with those first that cast doubt on the scores, since a long list is collapsed."""
    ordered = sorted(diagnostics, key=lambda diagnostic: diagnostic.kind not in SCORE_INFLATING_KINDS)
    return [diagnostic.get_message(context.format_option) for diagnostic in ordered]


def render_html(result: Result, context: ReportContext) -> str:
    summary = build_summary(result, context)
    diagnostics = _format_diagnostics(result.diagnostics, context)
    return _load_template().render(
        title=f"Predicting {quote_name(context.target)}" if context.target else "How well the model predicts",
        context=context,
        summary=summary,
        warnings=summary.warnings,
        diagnostics=diagnostics[:MAX_EXPANDED_DIAGNOSTICS],
        collapsed_diagnostics=diagnostics[MAX_EXPANDED_DIAGNOSTICS:],
        scores=build_scores_block(result) if result.scores else None,
        sections=_build_sections(result, context, summary.choice),
    )


def save_report(result: Result, path: FilePath, *, target: str = "", data: str = "", credit: str = "") -> None:
    """Write the HTML report of a `sweep` or a `fit` to `path`.

    `target` and `data` are the names to display for the target and the dataset. `credit` names the data's authors.
    """
    html = render_html(result, ReportContext(data=data, credit=credit, target=target))
    with atomic_write(path) as file:
        file.write(html.encode())
