"""The JIT compiler: from LLVM IR text to machine code that is loaded in this process."""

import ctypes
import functools
import hashlib
import itertools
import mmap
import os
import sys
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from llvmlite import binding as llvm

from tautnet.backends.llvm import cache
from tautnet.common.errors import InputError

# JITLink keeps a function beside its constants. RuntimeDyld, llvmlite's only linker on Windows, may map a large array
# between them, which puts them out of range of the small code model's 32-bit offsets.
_HAS_JIT_LINK = sys.platform != "win32"

_lock = threading.RLock()
_library_ids = itertools.count()
if hasattr(os, "register_at_fork"):
    # A child process must not inherit LLVM's state while another thread is compiling.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@functools.cache
def get_host_features() -> tuple[str, ...]:
    with _lock:
        return tuple(llvm.get_host_cpu_features().flatten().split(","))


@functools.cache
def _get_target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_default_triple().create_target_machine(
        cpu=llvm.get_host_cpu_name(),
        features=",".join(get_host_features()),
        opt=2,
        reloc="pic",
        codemodel="small" if _HAS_JIT_LINK else "large",
    )


def _check_executable_memory() -> None:
    """LLVM aborts the process if it cannot make a written page executable, so try that first."""
    if sys.platform != "linux":
        return
    with mmap.mmap(-1, mmap.PAGESIZE, flags=mmap.MAP_PRIVATE) as page:
        address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(page)))
        mprotect = ctypes.CDLL(None, use_errno=True).mprotect
        if mprotect(address, ctypes.c_size_t(mmap.PAGESIZE), mmap.PROT_READ | mmap.PROT_EXEC):
            raise InputError(
                "tautnet compiles networks to machine code, but this process may not make memory executable "
                f"({os.strerror(ctypes.get_errno())}).",
                remedy="Turn off systemd's MemoryDenyWriteExecute or allow SELinux's execmem for it, "
                "or export the model to ONNX elsewhere.",
            )


@functools.cache
def _get_linker() -> Any:
    _check_executable_memory()
    return llvm.create_lljit_compiler(_get_target_machine(), use_jit_link=_HAS_JIT_LINK)


@functools.cache
def _get_toolchain_id() -> str:
    return f"{llvm.llvm_version_info} {llvm.get_process_triple()} {llvm.get_host_cpu_name()} {get_host_features()}"


def _compile_module(ir_text: str) -> bytes:
    """Return the object code of the module `ir_text`."""
    machine = _get_target_machine()
    module = llvm.parse_assembly(ir_text)
    module.triple = machine.triple
    module.data_layout = str(machine.target_data)
    # The kernels are already vectorized, so cleanup passes are sufficient.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2)))
    return bytes(machine.emit_object(module))


def _unload_library(jit_library: Any) -> None:
    with _lock:  # prevents a fork while llvmlite holds its own lock
        jit_library.close()


class Library:
    """The functions of one linked module. Their machine code is freed with this object."""

    def __init__(self, object_code: bytes, symbols: Sequence[str]) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(object_code).add_current_process()
        for symbol in symbols:
            builder.export_symbol(symbol)
        jit_library = builder.link(_get_linker(), f"tautnet{next(_library_ids)}")
        self.addresses: dict[str, int] = {symbol: jit_library[symbol] for symbol in symbols}
        weakref.finalize(self, _unload_library, jit_library).atexit = False
        _loaded_libraries.update(dict.fromkeys(symbols, self))


class NativeFunction(NamedTuple):
    address: int
    library: Library  # keeps the address valid


_loaded_libraries: weakref.WeakValueDictionary[str, Library] = weakref.WeakValueDictionary()  # by symbol


def _make_symbol(ir_text: str) -> str:
    return "f" + hashlib.sha256((_get_toolchain_id() + ir_text).encode()).hexdigest()[:32]


def _make_object_key(symbol_list: str) -> str:
    """Return the cache key of a module's object code. The entry of each of its symbols holds `symbol_list`."""
    return f"code of {symbol_list}"


def _load_cached_library(symbol: str) -> Library | None:
    entry = cache.read_entry(symbol)
    if not entry:
        return None
    symbol_list = entry.decode()
    object_code = cache.read_entry(_make_object_key(symbol_list))
    return Library(object_code, symbol_list.split()) if object_code else None


def _compile_library(ir_by_symbol: Mapping[str, str]) -> Library:
    """Compile the functions as one module, since each module costs about 4 ms, and store it in the cache."""
    definitions = [ir_text.replace("@main(", f"@{symbol}(", 1) for symbol, ir_text in ir_by_symbol.items()]
    object_code = _compile_module("\n".join(definitions))
    symbol_list = " ".join(ir_by_symbol)
    symbol_entries = dict.fromkeys(ir_by_symbol, symbol_list.encode())
    cache.write_entries({_make_object_key(symbol_list): object_code} | symbol_entries)
    return Library(object_code, list(ir_by_symbol))


def compile_all(ir_texts: Sequence[str]) -> list[NativeFunction]:
    """Return the machine code of each of `ir_texts`, which each define `@main`. Only uncached ones are compiled."""
    with _lock:
        symbols = [_make_symbol(ir_text) for ir_text in ir_texts]
        libraries: dict[str, Library] = {}
        uncached: dict[str, str] = {}
        for symbol, ir_text in zip(symbols, ir_texts, strict=True):
            library = _loaded_libraries.get(symbol) or _load_cached_library(symbol)
            if library is None:
                uncached[symbol] = ir_text
            else:
                libraries[symbol] = library
        if uncached:
            libraries |= dict.fromkeys(uncached, _compile_library(uncached))
    return [NativeFunction(libraries[symbol].addresses[symbol], libraries[symbol]) for symbol in symbols]
