"""Seeded fuzzing: every input gives a result or a clear error, and a stated fraction of the inputs gives a result.

TAUTNET_FUZZ=100 runs 100 times as many examples, and pytest's --hypothesis-seed=N generates different ones.
"""

import contextlib
import functools
import os
import warnings
from collections import Counter

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tautnet.common.diagnostics import DataWarning
from tautnet.common.errors import DivergenceError, InputError

MAX_MESSAGE_LENGTH = 2500
DEFAULT_FRAGMENTS = (b"\0", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b"\x01")

_success_counts = Counter()  # by stage, for the running test


def fuzzed(example_count, min_success=None):
    """Return a decorator that runs a test `example_count` times, each with a seeded `random` argument.

    `min_success` maps a stage's name to the minimum fraction of the examples that must call `record_success` with
    it. Without it, a test would pass even if every input were rejected.
    """
    example_count *= int(os.environ.get("TAUTNET_FUZZ", "1"))
    # Hypothesis prints the seed of a failure, and a seed cannot be shrunk.
    fuzz_settings = settings(max_examples=example_count, phases=[Phase.generate])

    def decorate(test):
        run_examples = fuzz_settings(given(random=st.randoms(use_true_random=True))(test))

        @functools.wraps(run_examples)
        def run_and_check(*args, **kwargs):
            _success_counts.clear()
            run_examples(*args, **kwargs)
            print(f"Successes in {example_count} examples: {dict(_success_counts)}")
            for stage, min_fraction in (min_success or {}).items():
                fraction = _success_counts[stage] / example_count
                assert fraction >= min_fraction, f"{fraction:.0%} passed {stage!r}, expected {min_fraction:.0%} or more"

        return run_and_check

    return decorate


def record_success(stage):
    """Count the current example as having passed `stage`. Call it at most once for each example and stage."""
    _success_counts[stage] += 1


@contextlib.contextmanager
def allow_refusal():
    """Allow the block to raise a user-facing error. Any warning other than a diagnostic fails the test."""
    message = ""
    with warnings.catch_warnings(action="error"):
        warnings.simplefilter("ignore", DataWarning)
        try:
            yield
        except (InputError, DivergenceError) as error:
            message = str(error)
    assert len(message) < MAX_MESSAGE_LENGTH, message[:300]


def corrupt_bytes(random, content, fragments=DEFAULT_FRAGMENTS):
    """Return `content` with one to three byte ranges replaced, deleted or duplicated, or with `fragments` inserted."""
    for _ in range(random.randint(1, 3)):
        offset = random.randint(0, len(content))
        length = random.choice([1, 1, 1, 2, 4, 30, 1000])
        fragment = random.choice(fragments)
        edits = [
            (fragment, 0),
            (fragment, len(fragment)),
            (random.randbytes(1), 1),
            (b"", length),
            (content[offset : offset + length], 0),
        ]
        inserted, deleted_length = random.choice(edits)
        content = content[:offset] + inserted + content[offset + deleted_length :]
    return content
