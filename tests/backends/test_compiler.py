"""Linking, the lifetime of machine code, and cross-compilation."""

import gc
import re
import subprocess
import sys

import numpy as np
import pytest
from llvmlite import binding as llvm

import tautnet as tn
from tautnet.backends.cpu import abi, inference, intrinsics, runner, target
from tautnet.backends.cpu.lowering import programs
from tautnet.backends.llvm import compiler
from tautnet.layers.embedding import Embedding

# Leaves one free page above a 5 GB mapping. A linker that maps each section separately then puts a function's code and
# its constants on opposite sides of that mapping.
FRAGMENTED_ADDRESS_SPACE_SCRIPT = """
import ctypes, mmap
from tautnet.backends.llvm.compiler import compile_all

def get_address(mapping):
    return ctypes.addressof(ctypes.c_char.from_buffer(mapping))

ir_text = "define double @main(double %x) nounwind { %y = fmul double %x, 1.25 ret double %y }"
functions = compile_all([ir_text])
upper_pages = [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(9)]
large_mapping = mmap.mmap(-1, 5 << 30, flags=mmap.MAP_PRIVATE | mmap.MAP_NORESERVE)
filler_pages = [mmap.mmap(-1, mmap.PAGESIZE)]
while get_address(filler_pages[-1]) > get_address(large_mapping) and len(filler_pages) < 20_000:
    filler_pages.append(mmap.mmap(-1, mmap.PAGESIZE))
for page in upper_pages[1::2]:
    page.close()
    functions += compile_all([ir_text + f'; {len(functions)}'])
    print(ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(functions[-1].address)(2))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="relies on the order in which Linux maps memory")
def test_constants_are_addressable_in_a_fragmented_address_space():
    command = [sys.executable, "-c", FRAGMENTED_ADDRESS_SPACE_SCRIPT]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.stdout.split() == ["2.5"] * 4, process.stderr


def clear_program_caches():
    programs.build_train_step.cache_clear()
    programs.build_program.cache_clear()


def test_program_stays_valid_after_cache_eviction():
    X = np.random.default_rng(0).normal(size=(17, 5))
    model = tn.train(tn.Network(tn.Dense(6, "tanh"), tn.Dense(3)), X, X[:, :3], epochs=1)
    expected = model.predict(X)  # the cached prediction plan now holds the program
    clear_program_caches()
    gc.collect()
    # This links new code, which would reuse any memory that was freed.
    tn.train(tn.Network(tn.Dense(7, "sigmoid"), tn.Dense(2)), X, X[:, :2], epochs=1).predict(X)
    np.testing.assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize(
    ("triple", "cpu", "unit", "code_model", "set_float_mode_pattern"),
    [
        ("aarch64-unknown-linux-gnu", "generic", "neon", "small", r"msr\s+FPCR"),
        ("arm64-apple-macosx", "apple-m1", "neon", "small", r"msr\s+FPCR"),
        ("x86_64-pc-windows-msvc", "haswell", "avx2", "large", "ldmxcsr"),
        ("x86_64-unknown-linux-gnu", "x86-64", "sse", "small", "ldmxcsr"),
    ],
)
def test_kernels_cross_compile_without_library_calls(
    triple, cpu, unit, code_model, set_float_mode_pattern, monkeypatch
):
    monkeypatch.setattr(target, "get_vector_unit", lambda: unit)
    kernel_texts = []

    def record_and_compile(ir_texts):
        kernel_texts.extend(ir_texts)
        return compiler.compile_all(ir_texts)

    monkeypatch.setattr(abi, "compile_all", record_and_compile)
    clear_program_caches()
    inference._get_prediction_plan.cache_clear()
    network = tn.Network(Embedding((3,), 2), tn.Dense(5, "gelu"), tn.Dense(4), loss="cross_entropy")
    X = np.random.default_rng(0).normal(size=(17, 6))
    X[:, -1] = np.arange(17) % 3
    model = tn.train(network, X, np.arange(17) % 4, epochs=1, scale=False)
    assert np.isfinite(model.predict_proba(X)).all()
    monkeypatch.setattr(intrinsics, "_is_x86", lambda: triple.startswith("x86"))
    cpu_target = target.get_host_target(4)
    loop_texts = [runner._build_runner(cpu_target).to_text(), runner._build_worker_loop(cpu_target).to_text()]

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu, reloc="pic", codemodel=code_model)
    monkeypatch.setattr(machine, "emit_object", lambda module: machine.emit_assembly(module).encode())
    monkeypatch.setattr(compiler, "_get_target_machine", lambda: machine)
    assert len(kernel_texts) > 8
    for ir_text in loop_texts:
        assert re.search(set_float_mode_pattern, compiler._compile_module(ir_text).decode())
    for ir_text in kernel_texts:
        assembly = compiler._compile_module(ir_text).decode()
        assert not re.findall(r"^\s(?:bl|callq)\s.*", assembly, re.MULTILINE)


@pytest.mark.skipif(sys.platform != "linux", reason="PR_SET_MDWE is Linux's")
def test_forbidden_executable_memory_raises_an_error_that_names_the_cause():
    program = """
import ctypes, sys
if ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):  # PR_SET_MDWE, which restricts only this process
    sys.exit(77)
import tautnet as tn
try:
    tn.train(tn.Network(tn.Dense(1)), [[0], [1]], [0, 1])
except tn.InputError as error:
    print(error)
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    if process.returncode == 77:
        pytest.skip("PR_SET_MDWE needs Linux 6.3")
    assert process.returncode == 0, process.stderr
    assert "may not make memory executable" in process.stdout
