"""Optimizers, schedules, penalties and the update rule."""
