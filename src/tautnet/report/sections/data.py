"""The sections on the data and its preprocessing, and on the command that reproduces the run."""

from tautnet.common.text import pluralize
from tautnet.data.preprocessing.encoding import Encoding
from tautnet.data.preprocessing.preprocessor import Preprocessor
from tautnet.data.targets import Target
from tautnet.report.context import ReportContext
from tautnet.report.preparation import describe_dropped_columns, describe_imputations
from tautnet.report.sections.blocks import CodeBlock, Section, TableBlock
from tautnet.report.text import capitalize_first, format_count, quote_name
from tautnet.search.search_data import SearchData

MAX_EXPANDED_COLUMNS = 15


def _describe_task(target: Target, context: ReportContext) -> list[str]:
    sentences = []
    if context.task:
        task = capitalize_first(context.task)
        sentences.append(f"{task}, because {context.reason}." if context.reason else f"{task}.")
    if target.labels is not None:
        sentences.append(f"There are {len(target.labels):,} classes.")
        if target.positive_index is not None:
            sentences.append(f"The positive class is {quote_name(str(target.labels[target.positive_index]))}.")
    return sentences


def _describe_split(search_data: SearchData) -> list[str]:
    fold_count = len(search_data.folds)
    if fold_count > 1:
        validation = f"{fold_count}-fold cross-validation"
    else:
        validation = format_count(len(search_data.validation_indices), "validation row")
    training_rows = format_count(len(search_data.train_indices), "row")
    sentences = [f"The model was trained on {training_rows}, and selected by {validation}."]
    test_row_count = len(search_data.test_indices)
    if test_row_count:
        sentences.append(f"Another {test_row_count:,} were held out for the test, and played no part in either.")
    if search_data.splitter.groups is not None:
        sentences.append("Rows of the same group were held out together.")
    if search_data.splitter.order is not None:
        sentences.append("Rows were held out by their order, so that earlier ones predict later ones.")
    return sentences


def _describe_array_input(preprocessor: Preprocessor) -> str:
    shape = " × ".join(f"{size:,}" for size in preprocessor.input_shape)
    if preprocessor.scaler:
        return f"Each row is an array of {shape} numbers, with each channel scaled as fitted on the training rows."
    return f"Each row is an array of {shape} numbers, used without scaling."


def _build_column_table(encoding: Encoding, *, has_test_rows: bool) -> TableBlock:
    rows = [[name, capitalize_first(pluralize(description))] for name, description in encoding.describe().items()]
    return TableBlock(
        ["Column", "Preprocessing"],
        rows,
        title=f"Preprocessing of the {format_count(len(rows), 'column')}",
        caption="All of it was fitted without the test rows." if has_test_rows else "",
        text_column_count=2,
        collapsed=len(rows) > MAX_EXPANDED_COLUMNS,
    )


def build_data_section(search_data: SearchData, context: ReportContext) -> Section:
    preprocessor = search_data.preprocessor
    paragraphs = [" ".join(_describe_task(preprocessor.target, context) + _describe_split(search_data))]
    paragraphs += context.notes
    paragraphs += describe_imputations("test", context.test_counts)
    tables = []
    if preprocessor.encoding is None:
        paragraphs.append(_describe_array_input(preprocessor))
    else:
        paragraphs += describe_dropped_columns(preprocessor.encoding)
        tables.append(_build_column_table(preprocessor.encoding, has_test_rows=len(search_data.test_indices) > 0))
    return Section("The data", paragraphs, full_width_blocks=tables)


def build_command_section(context: ReportContext) -> Section:
    paragraphs = []
    if context.has_time_limit:
        paragraphs.append("With --time, the machine's speed decides how far the search gets, so the model can differ.")
    return Section("To reproduce the run", paragraphs, full_width_blocks=[CodeBlock([context.command], wrap=True)])
