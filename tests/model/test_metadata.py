"""Reading `ModelMetadata` from the keys that formats 1 and 2 kept in `Model.about`."""

import numpy as np
import pytest

from tautnet.model.metadata import ModelMetadata


@pytest.mark.parametrize("baseline", [[0.25, 0.75], [[0.25, 0.75], [0.25, 0.75]]])
def test_stored_keys_are_read(baseline):
    about = {"group": "store", "target": "sold", "data": "sales.csv", "constant_guess": baseline}
    metadata = ModelMetadata.from_about(about | {"author": "me"})
    assert (metadata.group_name, metadata.target_name, metadata.data_name) == ("store", "sold", "sales.csv")
    np.testing.assert_array_equal(metadata.constant_baseline, baseline)


@pytest.mark.parametrize("value", [None, 1.5, {"a": 1.0}, [1, 2], ["1.0"], [None], [True], [[1.0], [1.0, 2.0]]])
def test_values_of_other_types_are_ignored(value):
    about = dict.fromkeys(("group", "target", "data", "constant_guess"), value)
    assert vars(ModelMetadata.from_about(about)) == vars(ModelMetadata())
