"""CatBoost at its defaults."""

from functools import partial

import catboost

from benchmarks.runners.common import Job
from benchmarks.runners.tabular import Table, prepare_auto_fit


def build_estimator(job: Job, table: Table) -> catboost.CatBoost:
    estimator_class = catboost.CatBoostClassifier if table.is_classification else catboost.CatBoostRegressor
    return estimator_class(
        cat_features=table.categorical_columns, thread_count=job.thread_count, verbose=0, allow_writing_files=False
    )


TASKS = {"auto_fit": partial(prepare_auto_fit, build_estimator=build_estimator)}
