"""SIMD kernels, generated as LLVM IR. They take their sizes and strides at run time."""
