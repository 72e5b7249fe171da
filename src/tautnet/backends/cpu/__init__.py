"""The CPU back end: memory layout, SIMD kernels and the thread pool."""
