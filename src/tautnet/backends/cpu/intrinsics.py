"""The intrinsics that differ between x86 and Arm."""

from collections.abc import Iterator
from contextlib import contextmanager

from tautnet.backends.llvm.builder import INDEX, IRBuilder, Pointer
from tautnet.backends.llvm.compiler import get_host_features

_MXCSR_FTZ_DAZ = 0x8040  # flush to zero, and denormals are zero
_FPCR_FZ = 1 << 24  # flush to zero
_HINT_YIELD = 1


def _is_x86() -> bool:
    return "+sse2" in get_host_features()


@contextmanager
def flush_subnormals(builder: IRBuilder) -> Iterator[None]:
    """Flush subnormal numbers to zero in the enclosed code, then restore the caller's floating-point mode.

    Strong regularization drives weights into the subnormal range, where arithmetic is slow.
    """
    if _is_x86():
        mxcsr = Pointer(builder.allocate("i32"), "i32")
        builder.call("void", "@llvm.x86.sse.stmxcsr", mxcsr.address)
        saved_mode = mxcsr.load()
        mxcsr.store(saved_mode | _MXCSR_FTZ_DAZ)
        builder.call("void", "@llvm.x86.sse.ldmxcsr", mxcsr.address)
        yield
        mxcsr.store(saved_mode)
        builder.call("void", "@llvm.x86.sse.ldmxcsr", mxcsr.address)
    else:
        saved_mode = builder.call(INDEX, "@llvm.aarch64.get.fpcr")
        builder.call("void", "@llvm.aarch64.set.fpcr", saved_mode | _FPCR_FZ)
        yield
        builder.call("void", "@llvm.aarch64.set.fpcr", saved_mode)


def emit_pause(builder: IRBuilder) -> None:
    """Emit the processor's hint for a spin-wait loop."""
    if _is_x86():
        builder.call("void", "@llvm.x86.sse2.pause")
    else:
        builder.call("void", "@llvm.aarch64.hint", builder.make_constant("i32", _HINT_YIELD))
