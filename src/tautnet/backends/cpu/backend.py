"""The CPU's implementation of `Backend`."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from tautnet.backends.base import ChunkResult, EpochChunk, JobSpec, LossQuery, ParameterBuffer
from tautnet.backends.cpu.inference import compute_mean_loss, estimate_row_cycles, predict_outputs
from tautnet.backends.cpu.parameters import CpuParameterBuffer
from tautnet.backends.cpu.shuffle import generate_permutations
from tautnet.backends.cpu.training import NOMINAL_CYCLES_PER_SECOND, CpuJob
from tautnet.backends.dataset import Dataset, RowIndices
from tautnet.ir.graph import Graph, Signature


class CpuBackend:
    """It has no state, so all instances are interchangeable."""

    device = "cpu"
    max_concurrent_jobs = 1  # a search gives each thread whole trials, so that none waits for another's chunk

    def allocate(self, signature: Signature, slot_count: int = 1) -> CpuParameterBuffer:
        return CpuParameterBuffer(signature, slot_count)

    def compile_job(self, spec: JobSpec) -> CpuJob:
        return CpuJob(spec)

    def train(self, chunks: Sequence[EpochChunk], thread_count: int) -> list[ChunkResult]:
        results = []
        for job, row_orders, hyperparameters in chunks:
            assert isinstance(job, CpuJob)
            results.append(job.run(row_orders, hyperparameters, thread_count))
        return results

    def predict(
        self,
        graph: Graph,
        parameters: ParameterBuffer,
        dataset: Dataset,
        row_indices: RowIndices | None,
        thread_count: int | None,
    ) -> NDArray[Any]:
        assert isinstance(parameters, CpuParameterBuffer)
        return predict_outputs(graph, parameters, dataset, row_indices, thread_count)

    def compute_loss(self, query: LossQuery, parameters: ParameterBuffer, thread_count: int) -> float:
        assert isinstance(parameters, CpuParameterBuffer)
        return compute_mean_loss(query, parameters, thread_count)

    def estimate_row_seconds(self, graph: Graph, dataset: Dataset) -> float:
        return estimate_row_cycles(graph, dataset) / NOMINAL_CYCLES_PER_SECOND

    def generate_permutations(self, row_indices: RowIndices, seed: int, epochs: range) -> RowIndices:
        return generate_permutations(row_indices, seed, epochs)
