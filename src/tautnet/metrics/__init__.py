"""Metrics, their confidence intervals, and summaries of held-out predictions."""
