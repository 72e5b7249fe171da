"""The model file: its schema, migrations and validation. See docs/model-format.md."""
