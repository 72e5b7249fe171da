"""The training configuration, the graphs of a step, and the trainer."""
