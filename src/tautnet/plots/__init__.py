"""Matplotlib figures, for notebooks and for the report. They take arrays and summaries, never a model."""
