"""Errors, argument validation, limits, threads and atomic writes. It imports nothing else of tautnet."""
