import doctest
import re
import runpy
from pathlib import Path

import pytest

from lcnn.torch.penalty import attachment

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("name", ["loop", "lightning", "transformers"])
def test_example_reaches_expected_accuracy(name, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLES_DIRECTORY / f"torch_{name}.py"))
    assert float(re.search(r"Test accuracy: ([\d.]+)%", capsys.readouterr().out)[1]) > 93


def test_attach_docstring_example_passes():
    result = doctest.testmod(attachment)
    assert result.attempted and not result.failed


def test_pytorch_page_code_blocks_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    manual = (EXAMPLES_DIRECTORY.parent / "docs" / "pytorch.md").read_text(encoding="utf-8")
    namespace = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), namespace)
    assert namespace["penalty"] > 0 and (tmp_path / "filters.png").exists()
