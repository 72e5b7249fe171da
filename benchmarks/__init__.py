"""The benchmarks of tautnet. Timed processes import this package, so this file imports nothing."""
