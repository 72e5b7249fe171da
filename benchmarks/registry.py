"""Every workload, grouped into suites."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from benchmarks.workloads import ALL_CORES, Convolution, DataSpec, Workload

type Suite = dict[str, Workload]

ONE_AND_ALL_CORES = (1, ALL_CORES)
ALL_PEERS = ("sklearn", "torch", "jax")
FRAMEWORKS = ("torch", "jax")
SKLEARN = ("sklearn",)
DECADES = tuple(10.0**power for power in range(-5, 2))
PUBLIC_TABLES = (
    *("cells", "hmda", "dna", "credit", "letter", "cces_vote"),
    *("concrete", "ames", "wine_white", "cpu_act", "cps1988", "diamonds"),
)
COVERAGE_SEEDS = range(10_000, 10_100)  # the interval methods were calibrated on lower seeds

DIGITS = DataSpec("digits", row_count=1_437, shape=(64,), class_count=10)
MID = DataSpec("classification", 16_000, (32,), class_count=4, test_row_count=4_000, informative_count=20)
TINY = DataSpec("classification", 16_000, (16,), class_count=2, test_row_count=4_000)


def build_training_suite() -> Suite:
    """Return four dense classifiers, with each JAX strategy in a process of its own."""

    def define(data: DataSpec, alphas: Sequence[float] = (1e-4,), **fields: Any) -> Workload:
        workload = Workload(data=data, core_counts=ONE_AND_ALL_CORES, process_count=3, warm_seconds=2.5, **fields)
        peers = ["sklearn", "torch", "jax:jit", "jax:scan"]
        if data.row_count % workload.batch_size:
            peers.append("jax:padded")
        if len(alphas) > 1:
            peers.append("jax:vmap")
        # `alphas` are on scikit-learn's scale.
        penalties = tuple(alpha / (2 * workload.batch_size) for alpha in alphas)
        return replace(workload, penalties=penalties, peers=tuple(peers))

    return {
        "grid": define(
            DIGITS,
            hidden=(50,),
            activation="sigmoid",
            optimizer="sgd",
            batch_size=100,
            epochs=100,
            learning_rates=DECADES,
            alphas=DECADES,
        ),
        "one": define(DIGITS, hidden=(100,), batch_size=200, epochs=200),
        "mid": define(MID, hidden=(256, 256, 256), batch_size=256, epochs=5),
        "tiny": define(TINY, hidden=(32, 32), batch_size=32, epochs=10),
    }


def build_sizes_suite() -> Suite:
    """Return variations of one workload, each changing what its name says."""
    usual = Workload(peers=ALL_PEERS)
    frameworks = Workload(peers=FRAMEWORKS)
    many_rows = replace(usual, hidden=(24,), batch_size=2_000, epochs=1).with_data(row_count=2_000_000, shape=(11,))
    many_columns = replace(usual, epochs=2).with_data(row_count=2_880, shape=(5_000,))
    wide = replace(usual, hidden=(2_048, 2_047), epochs=1).with_data(row_count=960)
    sequences = replace(frameworks, hidden=(), epochs=3).with_data(row_count=2_880, shape=(33, 7))
    gated = replace(sequences, layer_units=64, epochs=1).with_data(class_count=10)
    images = replace(frameworks, hidden=(45,), epochs=1).with_data(row_count=1_920, shape=(19, 23, 3), class_count=10)
    estimator = Workload(use_estimator=True, peers=SKLEARN).with_data(dtype="float64")
    predict = replace(usual, task="predict")
    predict_rows = replace(usual, task="predict_rows")

    def as_command(task: str, workload: Workload) -> Workload:
        return replace(
            workload.with_data(source="patterns_csv"),
            task=task,
            learning_rates=(0.001, 0.01),
            penalties=(1e-5, 1e-3),
            peers=SKLEARN,
            metrics=("first", "fresh"),
        )

    return {
        "usual": usual,
        "rows-100": replace(usual, batch_size=25, epochs=100).with_data(row_count=100),
        "rows-2m": many_rows,
        "columns-2": usual.with_data(shape=(2,)),
        "columns-5000": many_columns,
        "classes-2": usual.with_data(class_count=2),
        "classes-500": replace(usual, epochs=2).with_data(class_count=500),
        "width-3": replace(usual, hidden=(3,)),
        "width-333": replace(usual, hidden=(333, 127, 67), epochs=2),
        "width-2048": wide,
        "batch-1": replace(usual, batch_size=1, epochs=1).with_data(row_count=1_000),
        "batch-all": replace(usual, batch_size=9_600, epochs=16),
        "sgd-sigmoid": replace(usual, optimizer="sgd", activation="sigmoid"),
        "momentum-tanh": replace(usual, optimizer="momentum", activation="tanh"),
        "nesterov-identity": replace(usual, optimizer="nesterov", activation="identity"),
        "adagrad-leaky_relu": replace(frameworks, optimizer="adagrad", activation="leaky_relu"),
        "rmsprop-elu": replace(frameworks, optimizer="rmsprop", activation="elu"),
        "adamw-gelu": replace(frameworks, optimizer="adamw", activation="gelu"),
        "muon-silu": replace(frameworks, optimizer="muon", activation="silu"),
        "float64": usual.with_data(dtype="float64"),
        "dropout": replace(frameworks, layer="dropout"),
        "batch-norm": replace(frameworks, layer="batch_norm"),
        "rbf": replace(frameworks, layer="rbf", hidden=()),
        "embedding": replace(frameworks, layer="embedding").with_data(source="patterns_categorical"),
        "conv1d": replace(sequences, layer="conv1d"),
        "conv2d": replace(images, layer="conv2d", convolutions=(Convolution(12, 3), Convolution(20, 3))),
        "rnn": replace(sequences, layer="rnn"),
        "lstm": replace(gated, layer="lstm"),
        "gru": replace(gated, layer="gru"),
        "sparse": Workload(data=DataSpec("patterns_sparse", 4_800, (5_000,)), epochs=2, peers=SKLEARN),
        "estimator": estimator,
        "estimator-lbfgs": replace(estimator, optimizer="lbfgs", epochs=10),
        "estimator-predict": replace(estimator, task="predict").with_data(row_count=200_000),
        "predict-2m": replace(many_rows, task="predict"),
        "predict-columns-5000": replace(many_columns, task="predict"),
        "predict-width-2048": replace(wide, task="predict"),
        "predict-100": predict.with_data(row_count=100),
        "predict-20-width-2048": replace(wide, task="predict").with_data(row_count=20),
        "predict-classes-500": predict.with_data(class_count=500, dtype="float64"),
        "predict-singly": predict_rows,
        "predict-singly-512": replace(predict_rows, hidden=(512, 512)),
        "predict-singly-5000": replace(many_columns, task="predict_rows"),
        "predict-singly-2048": replace(wide, task="predict_rows").with_data(row_count=100),
        "command-sweep": as_command("command_sweep", usual.with_data(row_count=24_000)),
        "command-sweep-5000": as_command("command_sweep", many_columns),
        "command-predict": as_command("command_predict", usual.with_data(row_count=100_000)),
        "command-predict-2m": as_command("command_predict", many_rows),
        "command-predict-5000": as_command("command_predict", many_columns),
    }


def build_layers_suite() -> Suite:
    """Return convolutional and recurrent networks, timed per epoch."""

    def define(shape: tuple[int, ...], row_count: int, epochs: int = 1, **fields: Any) -> Workload:
        return Workload(
            data=DataSpec(row_count=row_count, shape=shape, class_count=10),
            layer_units=64,
            epochs=epochs,
            unit_count=epochs,
            peers=("torch", "jax:jit", "jax:scan"),
            core_counts=ONE_AND_ALL_CORES,
            metrics=("first_call", "warm"),
            warm_seconds=1,
            **fields,
        )

    lecture = (Convolution(10, 3, "same"),)
    lenet = (Convolution(6, 5, "same"), Convolution(16, 5))
    wide = (Convolution(32, 3), Convolution(64, 3))
    return {
        "lecture": define(
            (8, 8, 1), 1_400, layer="conv2d", convolutions=lecture, hidden=(50,), batch_size=100, epochs=20
        ),
        "lenet": define((28, 28, 1), 4_096, layer="conv2d", convolutions=lenet, hidden=(120, 84), batch_size=64),
        "wide": define((28, 28, 1), 2_048, layer="conv2d", convolutions=wide, hidden=(), batch_size=128),
        "lstm": define((28, 28), 4_096, layer="lstm", hidden=(), batch_size=64),
        "gru": define((28, 28), 4_096, layer="gru", hidden=(), batch_size=64),
    }


def build_keras_suite() -> Suite:
    """Return the lecture's grid on each Keras back end that can train. 15 steps are an epoch."""

    def define(backend: str, steps_per_execution: int, jit_compile: bool, timed_count: int = 1) -> Workload:
        return Workload(
            data=DIGITS,
            hidden=(100, 50),
            activation="sigmoid",
            optimizer="sgd",
            batch_size=100,
            epochs=100,
            learning_rates=DECADES,
            penalties=DECADES,
            options={"steps_per_execution": steps_per_execution, "jit_compile": jit_compile, "timed": timed_count},
            peers=(f"keras:{backend}",),
            core_counts=(1,),
            metrics=("call",),
        )

    return {
        "jax": define("jax", steps_per_execution=1, jit_compile=True, timed_count=5),
        "jax-epoch": define("jax", steps_per_execution=15, jit_compile=True),
        "torch": define("torch", steps_per_execution=1, jit_compile=False),
        "tensorflow-epoch": define("tensorflow", steps_per_execution=15, jit_compile=False),
        "tensorflow-xla": define("tensorflow", steps_per_execution=15, jit_compile=True),
    }


def build_estimators_suite() -> Suite:
    """Return calls of MLPClassifier and MLPRegressor. `options` holds further constructor parameters."""
    fit = Workload("estimator_fit", batch_size=200, peers=SKLEARN, metrics=("warm",), warm_seconds=1.5)
    once = replace(fit, metrics=("call",), epochs=1)
    one = replace(fit, data=DIGITS, hidden=(100,), epochs=200)
    mid = replace(fit, data=MID, hidden=(256, 256, 256), batch_size=256, epochs=5)
    tiny = replace(fit, data=TINY, hidden=(32, 32), batch_size=32, epochs=10)
    grid = replace(once, task="estimator_search", data=DIGITS, hidden=(50,), batch_size=100, epochs=100)
    grid = replace(grid, learning_rates=DECADES, penalties=DECADES)

    suite = {}
    for dtype, suffix in (("float32", ""), ("float64", "-float64")):
        for name, workload in {"one": one, "mid": mid, "tiny": tiny}.items():
            suite[name + suffix] = replace(workload, core_counts=ONE_AND_ALL_CORES).with_data(dtype=dtype)
        suite["grid" + suffix] = grid.with_data(dtype=dtype)

    def define_wide(row_count: int, column_count: int, **fields: Any) -> Workload:
        data = DataSpec("classification", row_count, (column_count,), class_count=4, test_row_count=500)
        return replace(fit, data=data, **fields)

    def define_one_row(estimator: str, method: str) -> Workload:
        options = {"estimator": estimator, "method": method}
        workload = replace(one, task="estimator_rows", epochs=5, options=options, core_counts=(1,), unit_count=300)
        return workload.with_data(dtype="float64")

    wide_batch = define_wide(2_048, 512, hidden=(2_048, 2_048), batch_size=2_048, epochs=1)
    documents = DataSpec("tfidf", 20_000, (100_000,), class_count=4)
    return suite | {
        "early-stopping": replace(one, options={"early_stopping": True}),
        "lbfgs": replace(one, epochs=50, options={"solver": "lbfgs"}),
        "predict-many": replace(mid, task="estimator_predict", epochs=1),
        "wide": define_wide(1_000, 512, hidden=(2_048, 2_048), epochs=1),
        "wide-batch": wide_batch,
        "wide-batch-float64": wide_batch.with_data(dtype="float64"),
        "wide-input": define_wide(2_000, 2_048, hidden=(512,), epochs=2),
        "wide-lbfgs": define_wide(4_000, 256, hidden=(512, 512), epochs=3, options={"solver": "lbfgs"}),
        "sparse": replace(once, data=documents, hidden=(100,)),
        "sparse-narrow": replace(once, data=documents, hidden=(16,)),
        "row-partial-fit": define_one_row("MLPClassifier", "partial_fit"),
        "row-partial-fit-regressor": define_one_row("MLPRegressor", "partial_fit"),
        "row-predict": define_one_row("MLPClassifier", "predict"),
        "row-predict-regressor": define_one_row("MLPRegressor", "predict"),
        "iris-first": Workload(
            "estimator_default_fit",
            DataSpec("iris", dtype="float64"),
            peers=SKLEARN,
            core_counts=(1,),
            metrics=("first_call", "call"),
        ),
    }


def build_commands_suite() -> Suite:
    """Return whole runs of the `tautnet` command, with a 64-64 network on a table of mixed columns."""
    command = Workload(
        data=DataSpec("mixed_csv", 100),
        hidden=(64, 64),
        batch_size=64,
        epochs=2,
        learning_rates=(0.01,),
        metrics=("fresh",),
        process_count=3,
    )
    predict = replace(command, task="command_predict", peers=("pandas",))
    return {
        "help": replace(command, task="command_help"),
        "predict-100": predict,
        "evaluate-100": replace(command, task="command_evaluate"),
        "interrupt": replace(command, task="command_interrupt"),
        "predict-250k": replace(predict, process_count=1).with_data(row_count=250_000),
        "predict-1m": replace(predict, process_count=1).with_data(row_count=1_000_000),
    }


def build_reading_suite() -> Suite:
    """Return reading and encoding of a CSV file, whole or in chunks."""
    read = Workload("read", DataSpec("mixed_csv", 1_000_000), metrics=("call",), process_count=2, prime_cache=False)
    stream = replace(read, task="stream")
    return {
        "read": replace(read, peers=("pandas", "pyarrow")),
        "stream": stream,
        "read-100k": read.with_data(row_count=100_000),
        "stream-100k": stream.with_data(row_count=100_000),
        "read-european": replace(read, peers=("pandas", "pyarrow")).with_data(name="european"),
    }


def build_report_suite() -> Suite:
    """Return short searches, of which only the report is timed. `options` holds keywords of `tn.sweep`."""
    small = Workload(
        "report",
        epochs=1,
        learning_rates=(0.01,),
        penalties=(1e-5, 1e-3),
        core_counts=(1,),
        metrics=("call",),
        process_count=2,
    )
    large = replace(
        small,
        hidden=(128, 128),
        learning_rates=(0.001, 0.003, 0.01, 0.03),
        penalties=(1e-5, 1e-4, 1e-3, 1e-2),
        options={"scale": True},
        peers=("pyplot",),
    )

    def define(base: Workload, row_count: int, shape: tuple[int, ...], class_count: int, **fields: Any) -> Workload:
        # The peer needs to know the test rows, so they are split off beforehand. Otherwise the sweep splits.
        test_row_count = row_count // 5 if base.peers else 0
        data = DataSpec("signal", row_count - test_row_count, shape, class_count, test_row_count=test_row_count)
        return replace(base, data=data, **fields)

    return {
        "digits": replace(
            large,
            data=DIGITS,
            hidden=(50,),
            activation="sigmoid",
            optimizer="sgd",
            epochs=10,
            learning_rates=DECADES,
            penalties=tuple(decade / 100 for decade in DECADES),
            options={},
        ),
        "26-classes": define(large, 8_000, (16,), 26),
        "regression": define(large, 3_000, (80,), 0),
        "1000-classes": define(small, 10_000, (16,), 1_000, hidden=(32,), options={"test": None}),
        "5000-columns": define(small, 2_000, (5_000,), 0, hidden=(64,), options={"test": None, "scale": True}),
        "2m-rows": define(small, 2_000_000, (10,), 2, hidden=(16,), options={"test": 0.9}),
        "images": define(small, 2_000, (28, 28, 1), 10, layer="conv2d", convolutions=(Convolution(16, 3),), hidden=()),
        "fit": define(small, 1_500, (60,), 0, task="fit_report"),
    }


def build_scores_suite() -> Suite:
    """Return the test scores of layers on public data. `options` holds keywords of `tn.sweep` or `tn.train`."""
    tune = Workload("tune", hidden=(), learning_rates=(0.003, 0.01), metrics=("call",), prime_cache=False)
    suite = {
        "digits": replace(
            tune,
            data=DataSpec("digit_images", shape=(8, 8, 1), class_count=10),
            layer="conv2d",
            convolutions=(Convolution(10, 3, "same"),),
            hidden=(50,),
            epochs=50,
            penalties=(1e-4, 1e-3),
        ),
        "fashion": replace(
            tune,
            task="train_fashion",
            data=DataSpec("fashion", 60_000, class_count=10),
            convolutions=(Convolution(32, 3), Convolution(64, 3)),
            hidden=(128,),
            batch_size=128,
            epochs=10,
            learning_rates=(0.002,),
        ),
    }
    options = {"batch_size": 32, "clip_norm": 1.0}
    recurrent = replace(tune, layer_units=64, epochs=100, penalties=(1e-4, 1e-3, 1e-2), options=options)
    for name, dataset, class_count in (("vowels", "JapaneseVowels", 9), ("power", "ItalyPowerDemand", 2)):
        data = DataSpec("aeon", class_count=class_count, name=dataset)
        for layer in ("rnn", "gru", "lstm"):
            suite[f"{name}-{layer}"] = replace(recurrent, data=data, layer=layer)
    data = DataSpec("franke", 1_250, (2,), class_count=0)
    franke = replace(tune, data=data, epochs=500, learning_rates=(0.003, 0.01, 0.03, 0.1))
    suite["franke-rbf"] = replace(franke, layer="rbf", layer_units=30)
    for activation in ("sigmoid", "tanh", "relu"):
        suite[f"franke-{activation}"] = replace(franke, hidden=(30,), activation=activation)
    return suite


def build_coverage_suite() -> Suite:
    """Return the kinds of random tables on which the intervals of `fit` are checked, each drawn once for each seed."""
    row_counts = {
        "ordinary-regression": 400,
        "ordinary-classes": 400,
        "noise": 200,
        "few-rows": 30,
        "rare-class": 300,
        "heavy-tail": 400,
        "rare-categories": 400,
        "duplicates": 400,
        "groups": 400,
        "time-series": 400,
    }
    coverage = Workload(
        "coverage", options={"seeds": COVERAGE_SEEDS}, core_counts=(1,), metrics=("call",), prime_cache=False
    )
    return {name: coverage.with_data(source="none", name=name, row_count=count) for name, count in row_counts.items()}


def build_cluster_suite() -> Suite:
    """Return one sweep on Dask workers of one thread each, and on one local thread."""
    sweep = Workload(
        "cluster_sweep",
        DIGITS,
        hidden=(100,),
        epochs=700,
        learning_rates=(1e-4, 3e-4, 1e-3, 3e-3, 1e-2),
        penalties=(1e-6, 1e-5, 1e-4, 1e-3, 1e-2),
        metrics=("call",),
        prime_cache=False,
    )
    return {
        "one-worker": replace(sweep, options={"worker_count": 1}),
        "two-workers": replace(sweep, options={"worker_count": 2}),
        "local-thread": replace(sweep, options={"worker_count": 0}),
    }


def build_registry(table_names: Sequence[str] = PUBLIC_TABLES) -> dict[str, Suite]:
    """Return every suite by name. Three of them have a workload for each of `table_names`."""

    def for_each_table(workload: Workload) -> Suite:
        return {name: replace(workload, data=DataSpec("tables", name=name)) for name in table_names}

    fit = Workload("auto_fit", peers=("catboost", "realmlp", "sklearn"), metrics=("call",))
    shapes = Workload("many_shapes", DataSpec("none", row_count=1_000), metrics=("first_call",))
    return {
        "training": build_training_suite(),
        "sizes": build_sizes_suite(),
        "layers": build_layers_suite(),
        "keras": build_keras_suite(),
        "shapes": {"random": shapes},
        "cluster": build_cluster_suite(),
        "estimators": build_estimators_suite(),
        "commands": build_commands_suite(),
        "reading": build_reading_suite(),
        "report": build_report_suite(),
        "fit": for_each_table(fit),
        "fit-10s": for_each_table(replace(fit, options={"time": 10.0})),
        "sweep": for_each_table(Workload("command_default_sweep", metrics=("fresh",))),
        "coverage": build_coverage_suite(),
        "scores": build_scores_suite(),
    }
