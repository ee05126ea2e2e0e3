import signal
import time
from contextlib import suppress

import pytest

from lcnn.cli.termination import exit_on_sigterm


def test_discarded_exit_is_raised_again():
    with pytest.raises(SystemExit) as caught, exit_on_sigterm():
        with suppress(SystemExit):
            signal.raise_signal(signal.SIGTERM)
        for _ in range(3000):
            time.sleep(0.01)
    assert caught.value.code == 143


def test_cleanup_is_not_interrupted_and_the_handler_is_restored():
    previous_handler, steps = signal.getsignal(signal.SIGTERM), []
    with pytest.raises(SystemExit), exit_on_sigterm():
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            time.sleep(0.2)
            steps.append("cleanup")
    assert steps == ["cleanup"]
    assert signal.getsignal(signal.SIGTERM) == previous_handler
