"""RealMLP with its tuned defaults, after imputing missing numbers."""

from functools import partial

import pytabkit
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline

from benchmarks.runners.common import Job
from benchmarks.runners.tabular import Table, prepare_auto_fit


def build_estimator(job: Job, table: Table) -> Pipeline:
    keywords = {"device": "cpu", "n_threads": job.thread_count, "random_state": 0}
    if table.is_classification:
        # Its authors advise these two for AUC and log loss.
        network = pytabkit.RealMLP_TD_Classifier(val_metric_name="cross_entropy", use_ls=False, **keywords)
    else:
        network = pytabkit.RealMLP_TD_Regressor(**keywords)
    imputer = SimpleImputer(add_indicator=True)
    columns = make_column_transformer((imputer, table.numeric_columns), remainder="passthrough")
    return make_pipeline(columns.set_output(transform="pandas"), network)


TASKS = {"auto_fit": partial(prepare_auto_fit, build_estimator=build_estimator)}
