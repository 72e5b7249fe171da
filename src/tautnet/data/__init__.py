"""Reading and encoding tables, and writing predictions. Polars is imported only for files and data frames.

data = read_labelled("sales.csv", "price")
encoding = Encoding.learn(data.table.take(train_indices), drop=["notes"])
matrix, counts = encoding.encode(data.table)
"""

lazy from tautnet.data.io.csv_writer import CsvWriter
lazy from tautnet.data.io.options import ReadOptions
lazy from tautnet.data.io.table import Table, read_table
lazy from tautnet.data.labeled.tables import LabeledTable, read_labelled, read_scored
lazy from tautnet.data.preprocessing.counts import Counts
lazy from tautnet.data.preprocessing.encoding import Encoding
lazy from tautnet.data.preprocessing.streaming import EncodedStream

__all__ = [
    "Counts",
    "CsvWriter",
    "EncodedStream",
    "Encoding",
    "LabeledTable",
    "ReadOptions",
    "Table",
    "read_labelled",
    "read_scored",
    "read_table",
]
