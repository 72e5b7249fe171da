"""Trains one small model of each kind, and saves it with some rows and its predictions for them.

    cd tests && python -m storage.make_fixtures

Every later release must open these files, so this only adds the kinds that the current format version lacks.
"""

import json
from pathlib import Path

from model_kinds import KINDS, predict_by_method

from tautnet.model.serialization.schema import FORMAT_VERSION


def write_fixture(kind, path):
    model, X, _ = KINDS[kind]()
    rows = X[:12]
    record = {
        "rows": rows.to_dict(as_series=False) if hasattr(rows, "columns") else rows.tolist(),
        "answers": {method: values.tolist() for method, values in predict_by_method(model, rows).items()},
    }
    model.save(path)
    path.with_suffix(".json").write_text(json.dumps(record, default=str) + "\n", encoding="utf-8")


if __name__ == "__main__":
    output_directory = Path(__file__).parent / "fixtures" / f"version{FORMAT_VERSION}"
    output_directory.mkdir(parents=True, exist_ok=True)
    for kind in KINDS:
        path = output_directory / f"{kind}.safetensors"
        if not path.exists():
            write_fixture(kind, path)
            print(path)
