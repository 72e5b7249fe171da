import numpy as np

from tautnet.metrics.summaries import Confusion


def test_merging_rare_classes_keeps_the_total_count_and_the_most_frequent_error():
    counts = np.random.default_rng(0).poisson(0.1, (100, 100)) + 20.0 * np.eye(100)
    counts[71, 13] = 9
    merged = Confusion([str(index) for index in range(100)], counts).merge_rare_classes(10)
    assert merged.labels[-1] == "91 others"
    assert merged.counts.sum() == counts.sum()
    assert merged.counts[merged.labels.index("71"), merged.labels.index("13")] == 9
