import pytest
import torch


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def default_device(request):
    """Create the test's tensors and modules on each available device in turn."""
    if request.param == "cpu":
        yield
        return
    with torch.device(request.param):
        yield


@pytest.fixture
def x(default_device):
    return torch.randn(12, 5)


@pytest.fixture(params=["last", "all"])
def layers(request):
    return request.param


@pytest.fixture
def compile_model():
    torch.compiler.reset()
    yield lambda model, **options: torch.compile(model, **{"backend": "aot_eager", **options})
    torch.compiler.reset()
