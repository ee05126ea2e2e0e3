import pytest

from lcnn.tabular.inference.compiled.model import FORWARD_PASS_LIBRARY, TEXT_LIBRARY


@pytest.fixture(autouse=True, scope="session")
def compile_prediction_kernels():
    """Fill the disk cache first, so that all tests and their subprocesses round identically."""
    FORWARD_PASS_LIBRARY.load()
    TEXT_LIBRARY.load()
