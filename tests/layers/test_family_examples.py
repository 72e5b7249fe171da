"""The example for each family of networks runs, and reaches the result that it claims."""

import runpy
from pathlib import Path

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"


def run_example(name, capsys):
    """Run the example, and return the number after the colon in each printed line that has one."""
    runpy.run_path(str(EXAMPLES_DIRECTORY / f"{name}.py"), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    return [float(line.split(": ")[1].split()[0]) for line in lines if ": " in line]


def test_perceptron_needs_a_hidden_layer_only_for_xor(capsys):
    and_correct_count, or_correct_count, xor_correct_count, mlp_xor_correct_count = run_example("perceptron", capsys)
    assert and_correct_count == or_correct_count == mlp_xor_correct_count == 4
    assert xor_correct_count < 4


def test_convolutional_network_is_accurate(capsys):
    [accuracy] = run_example("convolutional", capsys)
    assert accuracy >= 0.98


def test_recurrent_networks_are_accurate(capsys):
    rnn_accuracy, gru_accuracy, lstm_accuracy = run_example("recurrent", capsys)
    assert min(rnn_accuracy, gru_accuracy, lstm_accuracy) >= 0.95


def test_radial_basis_network_beats_the_dense_network(capsys):
    rbf_error, dense_error = run_example("radial_basis", capsys)
    assert rbf_error < min(dense_error, 0.005)
