"""The LLVM IR builder, math functions, compiler and code cache."""
