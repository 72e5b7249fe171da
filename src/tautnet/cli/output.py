"""Output paths and the output directory of a run. Nothing here damages an input or an earlier run."""

import contextlib
import itertools
import os
import re
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self
lazy import shutil
lazy import tempfile

from tautnet.cli.messages import print_stderr
from tautnet.common.atomic_write import atomic_write, copy_file_mode, make_temporary_path, validate_path
from tautnet.common.errors import InputError

MODEL_FILE = "model.safetensors"
RESULT_FILE = "result.json"
REPORT_FILE = "report.html"
OUT_OF_FOLD_FILE = "out-of-fold.csv"
RUN_FILES = (MODEL_FILE, RESULT_FILE, REPORT_FILE, OUT_OF_FOLD_FILE)
DEFAULT_PARENT_DIRECTORY = Path("tautnet-runs")
MAX_PREFIX_LENGTH = 40
STDIN_DESCRIPTOR = 0
STDOUT_DESCRIPTOR = 1


def resolve_model_path(path: str) -> str:
    """Return `path`, or the model file in it if it is a run's directory."""
    return os.path.join(path, MODEL_FILE) if os.path.isdir(path) else path


def check_not_an_input(output_path: str | Path | None, input_paths: Iterable[str | None]) -> None:
    """Raise InputError if the output is an input file under any name. None is standard output, and "-" is input."""
    for input_path in filter(None, input_paths):
        try:
            input_stat = os.stat(STDIN_DESCRIPTOR if input_path == "-" else input_path)
            output_stat = os.stat(STDOUT_DESCRIPTOR if output_path is None else output_path)
        except OSError:
            continue
        if stat.S_ISREG(input_stat.st_mode) and os.path.samestat(input_stat, output_stat):
            name = "Standard output" if output_path is None else output_path
            raise InputError(f"{name} is also an input, and would be overwritten. Choose another --out.")


class OutputDirectory:
    """A run's directory, which is created and tested for writing before any training.

    As a context manager, it removes the directories that it created if they are still empty at the end.
    """

    def __init__(self, path: str | None, overwrite: bool, input_paths: list[str | None]) -> None:
        """Without `path`, create a numbered directory that is named after the first of `input_paths`."""
        self._overwrite = overwrite
        self._created_directories: list[Path] = []  # children before their parents
        self._written_names: list[str] = []
        self._staging_directory: Path | None = None
        self._prefix = _get_directory_prefix(input_paths[0])
        try:
            if path is None:
                self.path = self._create_numbered_directory(DEFAULT_PARENT_DIRECTORY)
            else:
                self.path = Path(validate_path(path))
                self._check_requested_directory(input_paths)
                self._create_directory(self.path)
            tempfile.TemporaryFile(dir=self.path).close()
        except OSError as error:
            self._remove_empty_directories()
            name = path or DEFAULT_PARENT_DIRECTORY
            raise InputError(f"{name} cannot be written: {error.strerror}. Choose another --out.") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._remove_empty_directories()

    @property
    def contains_run(self) -> bool:
        return bool(_list_run_files(self.path))

    @contextlib.contextmanager
    def begin_transaction(self, *, is_complete: bool) -> Iterator[None]:
        """Write the run's files in this context, the model first. They replace an earlier run together, at its end.

        A run that is not complete replaces nothing, and goes to a new subdirectory.
        """
        if self.contains_run and not (self._overwrite and is_complete):
            occupied_path = self.path
            self.path = self._create_numbered_directory(occupied_path)
            if self._overwrite:
                print_stderr(
                    f"The earlier run in {occupied_path} is kept, and this unfinished one goes to {self.path}."
                )
            else:
                print_stderr(f"Another run has taken {occupied_path} meanwhile, so this one goes to {self.path}.")
        try:
            with self._stage_files() if self.contains_run else contextlib.nullcontext():
                yield
        finally:
            saved_names = [name for name in self._written_names if (self.path / name).exists()]
            if saved_names:
                print_stderr(f"Saved in {self.path}{os.sep}: {', '.join(saved_names)}.")

    def register_file(self, name: str) -> Path:
        """Add the file `name` to the transaction, and return the path to write it to."""
        self._written_names.append(name)
        return (self._staging_directory or self.path) / name

    def write_text(self, name: str, text: str) -> None:
        with atomic_write(self.register_file(name)) as file:
            file.write(text.encode(errors="backslashreplace"))

    @contextlib.contextmanager
    def _stage_files(self) -> Iterator[None]:
        staging_directory = Path(make_temporary_path(self.path))
        self._staging_directory = staging_directory
        try:
            staging_directory.mkdir(0o700)
            yield
            self._commit_staged_files(staging_directory)
        except InputError as error:
            self._written_names.clear()
            message = str(error).replace(str(staging_directory), str(self.path))
            raise InputError(f"{message} The earlier run is unchanged.") from None
        except BaseException:
            # After Ctrl-C, a model with its result is worth keeping, and a commit that has begun must be completed.
            if _list_run_files(staging_directory) in ([], [MODEL_FILE]):
                self._written_names.clear()
            else:
                self._commit_staged_files(staging_directory)
            raise
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)

    def _commit_staged_files(self, staging_directory: Path) -> None:
        """Move the files in an order that always leaves a model, and never a file that describes another model."""
        if (staging_directory / MODEL_FILE).exists():
            for name in RUN_FILES:
                copy_file_mode(self.path / name, staging_directory / name)
            for name in (RESULT_FILE, REPORT_FILE, OUT_OF_FOLD_FILE):
                (self.path / name).unlink(missing_ok=True)
        for name in _list_run_files(staging_directory):
            (staging_directory / name).replace(self.path / name)

    def _check_requested_directory(self, input_paths: list[str | None]) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file, but --out needs a directory. Choose another name.")
        for name in RUN_FILES:
            check_not_an_input(self.path / name, input_paths)
        if self.contains_run and not self._overwrite:
            names = ", ".join(_list_run_files(self.path))
            raise InputError(f"{self.path} holds an earlier run ({names}). Choose another --out, or add --overwrite.")

    def _create_numbered_directory(self, parent: Path) -> Path:
        """Create a directory in `parent` with a number above all earlier ones, so that the highest is the latest."""
        self._create_directory(parent)
        matches = (re.fullmatch(rf"{self._prefix}-([0-9]+)", name) for name in os.listdir(parent))
        number = max((int(match[1]) for match in matches if match), default=0)
        while True:
            number += 1
            path = parent / f"{self._prefix}-{number}"
            with contextlib.suppress(FileExistsError):  # a concurrent run took this number
                path.mkdir()
                self._created_directories.insert(0, path)
                return path

    def _create_directory(self, path: Path) -> None:
        missing_directories = itertools.takewhile(lambda directory: not directory.exists(), (path, *path.parents))
        self._created_directories = [*missing_directories, *self._created_directories]
        path.mkdir(parents=True, exist_ok=True)

    def _remove_empty_directories(self) -> None:
        for directory in self._created_directories:
            with contextlib.suppress(OSError):  # it is not empty
                directory.rmdir()


def _get_directory_prefix(data_path: str | None) -> str:
    stem = Path(data_path or "digits").name.split(".")[0]
    return re.sub(r"\W+", "-", stem)[:MAX_PREFIX_LENGTH].strip("-") or "run"


def _list_run_files(directory: Path) -> list[str]:
    return [name for name in RUN_FILES if os.path.lexists(directory / name)]
