"""The entry point: converts errors and signals to exit statuses.

Every import is lazy or built in, so that modules load only after the handler for Ctrl-C is in place.
"""

import atexit
import gc
import io
import os
import sys
lazy import signal
lazy from collections.abc import Sequence
lazy from types import FrameType
lazy from typing import NoReturn

lazy from tautnet.cli.commands import run_command
lazy from tautnet.cli.messages import print_stderr
lazy from tautnet.common.errors import TautnetError

EXIT_BAD_INPUT = 2
EXIT_INTERRUPTED = 130
EXIT_TERMINATED = 143


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Without `argv`, use `sys.argv` and configure the whole process."""
    try:
        if argv is not None:
            return _run_and_report_errors(argv, owns_process=False)
        _replace_closed_streams()
        sys.unraisablehook = _reraise_interrupt
        signal.signal(signal.SIGTERM, _handle_sigterm)
        _reduce_process_overhead()
        try:
            return _run_and_report_errors(sys.argv[1:], owns_process=True)
        finally:  # during shutdown, a signal's exception would only print a traceback
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
    except KeyboardInterrupt:
        print_stderr("Stopped.")
        return EXIT_INTERRUPTED


def _run_and_report_errors(argv: Sequence[str], *, owns_process: bool) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        run_command(list(argv), owns_process=owns_process)
        sys.stdout.flush()
    except TautnetError as error:
        print_stderr(f"Error: {error}")
        return EXIT_BAD_INPUT
    except MemoryError:
        print_stderr("Error: The memory ran out. Use fewer rows, columns or --threads, or a smaller network.")
        return EXIT_BAD_INPUT
    except BrokenPipeError:  # the reader, such as `head`, needs no more output
        return 0
    except OSError as error:
        print_stderr(f"Error: {error.filename or 'Reading or writing failed'}: {error.strerror or error}.")
        return EXIT_BAD_INPUT
    return 0


def _replace_closed_streams() -> None:
    """Open the null device for each standard stream that was closed at start-up, which Python sets to None."""
    # In this order, each stream gets its standard file descriptor.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode, encoding="utf-8", errors="backslashreplace"))  # noqa: SIM115
    atexit.register(_discard_unwritable_output)


def _discard_unwritable_output() -> None:
    """Redirect a stream that cannot be flushed, or Python would retry at exit and change the exit status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            with open(os.devnull, "wb") as null_device:
                os.dup2(null_device.fileno(), stream.fileno())


def _reduce_process_overhead() -> None:
    """Skip start-up and shutdown work that takes a quarter of a short prediction's time."""
    atexit.register(gc.freeze)  # or the collector searches every object of every library for cycles at exit
    if sys.argv[1:2] in (["predict"], ["evaluate"]):  # these use no BLAS, whose idle threads spin while NumPy loads
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def _handle_sigterm(*_: object) -> NoReturn:
    """Exit by an exception, so that temporary files are removed. Unlike Ctrl-C, this saves no unfinished search."""
    raise SystemExit(EXIT_TERMINATED)


def _reraise_interrupt(unraisable: sys.UnraisableHookArgs) -> None:
    """Raise a signal's exception at the next call, if it occurred in a finalizer or callback and Python dropped it."""
    exception = unraisable.exc_value
    if not isinstance(exception, KeyboardInterrupt | SystemExit):
        sys.__unraisablehook__(unraisable)
        return

    def raise_outside_hook(frame: FrameType, *_: object) -> None:
        if frame.f_code is not _reraise_interrupt.__code__:
            raise exception  # this also removes the profile function

    sys.setprofile(raise_outside_hook)
