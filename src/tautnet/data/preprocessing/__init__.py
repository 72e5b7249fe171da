"""From typed columns to a network's inputs, by encoders that are fitted on the training rows."""
