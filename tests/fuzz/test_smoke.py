import runpy
from itertools import islice
from pathlib import Path

import pytest

DRIVER = runpy.run_path(str(Path(__file__).with_name("fuzz.py")))
TARGETS = DRIVER["load_targets"]()


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_mutated_inputs_raise_only_data_error(target):
    for content, failure in islice(DRIVER["run_executions"](target, seed=0), 20):
        assert failure is None, content
