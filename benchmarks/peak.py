"""The matrix peak: the float32 GFLOP/s of multiply-adds that never leave the registers.

It shares no code with tautnet, so that a fault in tautnet cannot lower the bar that tautnet is held to.
"""

import ctypes
import timeit
from concurrent.futures import ThreadPoolExecutor

from llvmlite import binding, ir

from benchmarks.machine import get_vector_bits, pin_to_cores

ITERATION_COUNT = 10_000_000


def build_loop(lane_count: int, chain_count: int) -> ir.Module:
    """Return `spin(iteration_count, x)`: each iteration takes `chain_count` independent vectors from a to a·x + x."""
    module = ir.Module()
    float32 = ir.FloatType()
    int64 = ir.IntType(64)
    vector = ir.VectorType(float32, lane_count)
    multiply_add = ir.Function(module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{lane_count}f32")
    spin = ir.Function(module, ir.FunctionType(float32, [int64, float32]), "spin")
    iteration_count, scalar = spin.args
    entry, body, end = (spin.append_basic_block() for _ in range(3))

    builder = ir.IRBuilder(entry)
    x = vector(None)
    for lane in range(lane_count):
        x = builder.insert_element(x, scalar, int64(lane))
    builder.branch(body)

    builder.position_at_end(body)
    index = builder.phi(int64)
    accumulators = [builder.phi(vector) for _ in range(chain_count)]
    results = [builder.call(multiply_add, [accumulator, x, x]) for accumulator in accumulators]
    next_index = builder.add(index, int64(1))
    index.add_incoming(int64(0), entry)
    index.add_incoming(next_index, body)
    for chain, (accumulator, result) in enumerate(zip(accumulators, results, strict=True)):
        # Each chain starts from its own value, or LLVM would merge them.
        accumulator.add_incoming(vector([float(chain)] * lane_count), entry)
        accumulator.add_incoming(result, body)
    builder.cbranch(builder.icmp_signed("<", next_index, iteration_count), body, end)

    # The return value uses every lane of every chain, so none is eliminated.
    builder.position_at_end(end)
    total = float32(0)
    for result in results:
        for lane in range(lane_count):
            total = builder.fadd(total, builder.extract_element(result, int64(lane)))
    builder.ret(total)
    return module


def measure_peak_gflops(core_count: int) -> float:
    """Return the peak on the same `core_count` cores that a timed process gets."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features()
    lane_count = get_vector_bits() // 32
    # Enough chains to hide the latency, and few enough for the registers: 16 of them, or 32 with AVX-512 and NEON.
    chain_count = 12 if features.get("sse2") and not features.get("avx512f") else 24
    target = binding.Target.from_default_triple()
    machine = target.create_target_machine(binding.get_host_cpu_name(), features.flatten(), jit=True)
    module = binding.parse_assembly(str(build_loop(lane_count, chain_count)))
    with binding.create_mcjit_compiler(module, machine) as compiler:
        compiler.finalize_object()
        spin = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_int64, ctypes.c_float)(compiler.get_function_address("spin"))
        with pin_to_cores(core_count), ThreadPoolExecutor(core_count) as pool:

            def spin_on_each_core() -> None:
                list(pool.map(spin, [ITERATION_COUNT] * core_count, [0.5] * core_count))

            seconds = min(timeit.repeat(spin_on_each_core, number=1, repeat=8))
    return 2 * lane_count * chain_count * ITERATION_COUNT * core_count / seconds / 1e9
