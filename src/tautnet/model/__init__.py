"""The trained model: training, prediction, postprocessing, evaluation and its file."""
