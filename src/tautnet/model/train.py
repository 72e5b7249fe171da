"""`tn.train`: preprocess the data, train one network with one configuration, and return a `Model`."""

from typing import Any

from tautnet.common.diagnostics import emit_warnings
from tautnet.common.errors import InputError
from tautnet.common.threads import limit_threads, resolve_thread_count
from tautnet.data.labeled.datasets import make_dataset, make_holdout
from tautnet.data.preprocessing.preprocessor import Preprocessor
from tautnet.data.raw_dataset import infer_network_target
from tautnet.layers.network import Network
from tautnet.layers.spec import get_network_spec
from tautnet.model.metadata import ModelMetadata
from tautnet.model.model import Model
from tautnet.model.scaling import resolve_scale
from tautnet.model.splits import HoldoutSpec, split_train_validation
from tautnet.training.config import TrainingConfig
from tautnet.training.initialization import initialize_parameters
from tautnet.training.run import TrainingRun
from tautnet.training.trainer import TrainingJob, train_jobs


def validate_network(network: object) -> Network:
    if not isinstance(network, Network):
        raise InputError(f"The first argument must be a tn.Network, but is {network!r:.60}.")
    return network


def train(
    network: Network,
    X: object,
    y: object,
    *,
    sample_weight: object = None,
    validation: HoldoutSpec = None,
    scale: bool | None = None,
    positive: object = None,
    missing: object = None,
    threads: int | None = None,
    **keywords: Any,
) -> Model:
    """Train `network` to minimize (1/N) Σ loss + l2 Σ w² + l1 Σ |w|. Raise DivergenceError if the loss diverges.

    X is an array, a SciPy sparse matrix or a data frame. Frames are always encoded and scaled; arrays if `scale`, which
    by default is whether they are far from unit scale. `positive` is the positive one of two classes, and `missing`
    lists the missing-value codes, which are detected by default.
    `validation` is a fraction of the rows to hold out, or `(X, y)`. `keywords` are the fields of `TrainingConfig`, such
    as `optimizer`, `lr`, `epochs`, `l2` and `seed`. The same seed gives the same model at any number of `threads`.
    """
    config = TrainingConfig().with_overrides(keywords)
    loss = validate_network(network).loss
    with limit_threads(threads):
        raw_dataset = make_dataset(X, y, sample_weight, loss=loss, positive=positive, missing=missing)
        target = infer_network_target(network, raw_dataset)
        split = split_train_validation(raw_dataset, target, make_holdout("validation", validation, raw_dataset), config)
        scale = resolve_scale(scale, raw_dataset, has_initial_weights=not isinstance(config.init, str))
        preprocessor = Preprocessor.fit(raw_dataset, target, split.train_indices, scale, missing=raw_dataset.missing)
        spec = get_network_spec(preprocessor.prepend_embedding(network), preprocessor.input_shape, config.dtype)
        training, validation_subset, validation_diagnostics = split.encode(preprocessor, config.dtype)
    emit_warnings([*raw_dataset.diagnostics, *preprocessor.diagnostics, *validation_diagnostics])

    run = TrainingRun(initialize_parameters(spec, config, *training), config)
    train_jobs([TrainingJob(run, preprocessor.target, training, validation_subset)], resolve_thread_count(threads))
    run.raise_if_diverged()
    model = Model.from_run(preprocessor, run)
    model.metadata = ModelMetadata.from_training(raw_dataset, target, split.train_indices)
    return model
