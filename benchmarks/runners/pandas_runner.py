"""pandas with a scikit-learn ColumnTransformer, on the table of mixed columns."""

import joblib
import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
lazy from sklearn.neural_network import MLPClassifier

from benchmarks.runners.common import Figures, Job, Strategy, time_python

PREDICT_SCRIPT = """
import sys, joblib, pandas as pd
model_path, data_path, output_path = sys.argv[1:]
pd.DataFrame(joblib.load(model_path).predict_proba(pd.read_csv(data_path))).to_csv(output_path, index=False)
"""


def build_transformer(imputer: SimpleImputer, encoder: OneHotEncoder) -> ColumnTransformer:
    return make_column_transformer(
        (make_pipeline(imputer, StandardScaler()), make_column_selector(dtype_include="number")),
        (encoder, make_column_selector(dtype_exclude="number")),
    )


def write_model(job: Job) -> None:
    """Save a pipeline with the same network as tautnet's model, trained on the same rows."""
    frame = pd.read_csv(job.data_path / "sample.csv")
    pipeline = make_pipeline(
        build_transformer(SimpleImputer(), OneHotEncoder(sparse_output=False)),
        MLPClassifier(job.workload.hidden, tol=1, n_iter_no_change=1),
    )
    pipeline.fit(frame.drop(columns="target"), frame["target"])
    joblib.dump(pipeline, job.work_directory / "pipeline.joblib")


def prepare_predict_command(job: Job) -> list[Strategy]:
    paths = job.work_directory / "pipeline.joblib", job.data_path / "table.csv", job.work_directory / "pandas.csv"
    return [lambda: {"seconds": time_python("-c", PREDICT_SCRIPT, *paths)[0]}]


def prepare_reading(job: Job) -> list[Strategy]:
    engine = "pyarrow" if job.library == "pyarrow" else "c"
    dialect = {"sep": ";", "decimal": ","} if job.workload.data.name == "european" else {}

    def read() -> Figures:
        frame = pd.read_csv(job.data_path / "table.csv", engine=engine, **dialect).drop(columns="target")
        encoder = OneHotEncoder(drop="if_binary", sparse_output=False, dtype=np.float32)
        transformer = build_transformer(SimpleImputer(add_indicator=True), encoder)
        return {"matrix_bytes": np.ascontiguousarray(transformer.fit_transform(frame), np.float32).nbytes}

    return [read]


TASKS = {"command_predict": prepare_predict_command, "read": prepare_reading}
