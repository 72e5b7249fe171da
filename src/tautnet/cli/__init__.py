"""The command line: it parses arguments, calls the library and prints.

Each command's module has `add_arguments` and `run`, and imports the library lazily so that `--help` is quick.
"""
