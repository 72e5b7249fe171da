"""The hyperparameters of a candidate. They are stated for a table of a reference size, and scaled to the actual one."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from tautnet.data.preprocessing.column_encoders import LINEAR_THRESHOLD
from tautnet.data.preprocessing.preprocessor import Preprocessor
from tautnet.layers.dense import Dense
from tautnet.layers.inverse_symlog import InverseSymlog
from tautnet.layers.layer import Layer
from tautnet.layers.network import Network
from tautnet.layers.piecewise_linear import PiecewiseLinearEmbedding
from tautnet.search.ridge import supports_ridge
from tautnet.search.trials import Solver
from tautnet.training.config import TrainingConfig

REFERENCE_ROWS = 3_000  # the training rows for which `step_count`, `batch_size` and `weight_decay` are stated
MIN_RELATIVE_SIZE = 0.15  # even very few rows take some steps to fit
MIN_BATCH_SIZE = 32
MAX_BATCH_SIZE = 256  # the largest batch that is not split into blocks
MIN_STEP_COUNT = 8
MAX_EMBEDDED_FEATURES = 256  # beyond it, piecewise-linear embeddings cost more than the rest of the network


def round_to_multiple(value: float, multiple: int) -> int:
    return multiple * round(value / multiple)


class ResolvedConfig(NamedTuple):
    network: Network
    training_config: TrainingConfig
    solver: Solver
    max_train_rows: int | None  # set if even one epoch on all rows would exceed the budget
    cost: float  # in multiply-adds or their equivalent. It replaces time wherever the result must be repeatable


@dataclass(frozen=True)
class ModelConfig:
    width: int = 48
    depth: int = 2  # the number of hidden layers
    activation: str = "relu"
    embedding_size: int = 2  # of each numeric feature's piecewise-linear embedding
    bin_count: int = 12
    scale_lr_multiplier: float = 8.0  # of the learned input scales; 0 omits them
    optimizer: str = "muon"
    lr: float = 0.04
    weight_decay: float = 0.3
    dropout: float = 0.1
    ridge: float = 0.0  # the L2 penalty is ridge · Σw² / rows
    lasso: float = 0.0  # the L1 penalty is lasso · Σ|w| · √(2 log(inputs) / rows), the scale of chance correlations
    inverts_symlog: bool = False  # undoes the compression of long tails. A linear regression then has a closed form
    step_count: int = 300
    batch_size: int = 128
    fit_residuals: bool = False  # the network learns only the residuals of a ridge regression

    @property
    def is_linear(self) -> bool:
        return not self.depth and not self.embedding_size

    def resolve(
        self, preprocessor: Preprocessor, head: Network, row_count: int, budget_fraction: float = 1.0
    ) -> ResolvedConfig:
        """Scale to `row_count` training rows, with `budget_fraction` of the steps. `head` ends the network."""
        assert preprocessor.encoding is not None
        embedded_count = self._count_embedded_features(preprocessor)
        network = preprocessor.prepend_embedding(self._build_network(head, embedded_count))

        relative_size = max(row_count / REFERENCE_ROWS, MIN_RELATIVE_SIZE)
        nominal_batch_size = max(round_to_multiple(self.batch_size * relative_size**0.4, 16), MIN_BATCH_SIZE)
        batch_size = min(nominal_batch_size, MAX_BATCH_SIZE, row_count)
        # The number of rows that training processes, over all epochs.
        sample_count = budget_fraction * self.step_count * self.batch_size * relative_size**0.7
        sample_count = max(sample_count * min(row_count / nominal_batch_size, 1), MIN_STEP_COUNT * batch_size)
        rows_per_epoch = min(row_count, round(sample_count))
        epochs = round(sample_count / rows_per_epoch)
        steps_per_epoch = math.ceil(rows_per_epoch / batch_size)
        training_config = TrainingConfig(
            optimizer=self.optimizer,
            lr=self.lr,
            schedule="linear",
            epochs=epochs,
            batch_size=math.ceil(rows_per_epoch / steps_per_epoch),
            l2=self.ridge / row_count,
            l1=self.lasso * math.sqrt(2 * math.log(preprocessor.encoding.width) / row_count),
            weight_decay=self.weight_decay / relative_size**0.5,
            dropout=self.dropout,
            beta2=0.95,
        )

        solver = Solver.GRADIENT
        uses_ridge = self.fit_residuals or (self.inverts_symlog and self.is_linear)
        if uses_ridge and supports_ridge(preprocessor, head.loss, row_count):
            solver = Solver.RIDGE if self.is_linear else Solver.RIDGE_RESIDUALS
        row_cost, step_cost = self._estimate_costs(network, preprocessor, embedded_count)
        return ResolvedConfig(
            network=network,
            training_config=training_config,
            solver=solver,
            max_train_rows=rows_per_epoch if rows_per_epoch < row_count else None,
            cost=epochs * (rows_per_epoch * row_cost + steps_per_epoch * step_cost),
        )

    def _count_embedded_features(self, preprocessor: Preprocessor) -> int:
        """Return how many leading features get a piecewise-linear embedding: up to the last continuous one."""
        assert preprocessor.encoding is not None
        features = preprocessor.encoding.features
        count = max((index + 1 for index, feature in enumerate(features) if feature.continuous), default=0)
        return count if self.embedding_size and count <= MAX_EMBEDDED_FEATURES else 0

    def _build_network(self, head: Network, embedded_count: int) -> Network:
        layers: list[Layer] = []
        if self.inverts_symlog:
            layers.append(InverseSymlog(LINEAR_THRESHOLD))
        elif self.scale_lr_multiplier or embedded_count:
            size = self.embedding_size or 1
            layers.append(PiecewiseLinearEmbedding(embedded_count, size, self.bin_count, self.scale_lr_multiplier))
        layers += [Dense(self.width, self.activation)] * self.depth
        return Network(*layers, *head.layers, loss=head.loss)

    def _estimate_costs(self, network: Network, preprocessor: Preprocessor, embedded_count: int) -> tuple[int, int]:
        """Return the cost of each row's forward and backward pass, and of each step's update."""
        assert preprocessor.encoding is not None
        shapes = network.infer_shapes(preprocessor.input_shape)
        kernel_shapes = [
            (*shapes[index], *shapes[index + 1])
            for index, layer in enumerate(network.layers)
            if isinstance(layer, Dense)
        ]
        row_cost = 30 * embedded_count * self.bin_count + 300
        step_cost = 8 * 20 * sum(preprocessor.encoding.cardinalities)
        for fan_in, fan_out in kernel_shapes:
            row_cost += 3 * fan_in * fan_out + 20 * fan_in + 50 * fan_out
            step_cost += 20 * fan_in * fan_out
        if self.optimizer == "muon":  # it orthogonalizes the hidden layers' updates
            for shape in kernel_shapes[:-1]:
                step_cost += 2 * min(shape) ** 2 * (2 * max(shape) + min(shape))
        return row_cost, step_cost

    def describe(self, resolved: ResolvedConfig) -> str:
        """Return a one-line description for the report."""
        if resolved.solver is Solver.RIDGE:
            return "no hidden layer, solved by ridge regression"
        config = resolved.training_config
        parts = []
        if resolved.solver is Solver.RIDGE_RESIDUALS:
            parts.append("added to a ridge regression")
        parts.append(f"{self.depth} × {self.width} {self.activation}" if self.depth else "no hidden layer")
        layers = resolved.network.layers
        if any(isinstance(layer, PiecewiseLinearEmbedding) and layer.numeric_count for layer in layers):
            parts.append(f"curves of {self.bin_count} pieces")
        if self.ridge:
            parts.append(f"L2 penalty {config.l2:.2g}")
        if self.lasso:
            parts.append(f"L1 penalty {config.l1:.2g}")
        if self.weight_decay:
            parts.append(f"weight decay {config.weight_decay:.2g}")
        if self.dropout:
            parts.append(f"dropout {self.dropout:g}")
        parts.append("1 epoch" if config.epochs == 1 else f"{config.epochs:,} epochs")
        return ", ".join(parts)
