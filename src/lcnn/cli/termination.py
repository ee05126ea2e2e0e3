"""Turning SIGTERM into `SystemExit`, so that unwinding deletes any partially written file."""

import _thread
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Shells report termination by a signal as 128 plus the signal number.
EXIT_SIGTERM = 128 + signal.SIGTERM
_RETRY_SECONDS = 0.05


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """Raise `SystemExit` on SIGTERM, and again until the block exits.

    Compiled code can discard an exception, as Arrow does while it probes for optional packages.
    """
    is_finished = threading.Event()

    def repeat_signal() -> None:
        if not is_finished.wait(_RETRY_SECONDS):
            _thread.interrupt_main(signal.SIGTERM)  # Without a Python handler, this does nothing.

    def handle_signal(*_: object) -> None:
        threading.Thread(target=repeat_signal, daemon=True).start()
        if not isinstance(sys.exception(), SystemExit):  # Cleanup must not be interrupted.
            sys.exit(EXIT_SIGTERM)

    previous_handler = signal.signal(signal.SIGTERM, handle_signal)
    try:
        yield
    finally:
        is_finished.set()
        signal.signal(signal.SIGTERM, previous_handler)
