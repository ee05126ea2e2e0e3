TESTS ?= -n 2 --dist loadfile
WHEEL_PYTHON ?= 3.15

# Use the installed uv, or bootstrap a private copy.
UV := $(or $(shell command -v uv),.venv-uv/bin/uv)

.PHONY: demo test test-wheel lint docs

# The demo has its own environment, so trying lcnn never installs PyTorch.
demo: .venv-demo/installed
	.venv-demo/bin/lcnn demo

test: .venv/installed
	.venv/bin/pytest $(TESTS)

# Tests that need PyTorch or ONNX skip themselves in this environment.
test-wheel: | $(UV)
	rm -rf dist .venv-wheel
	$(UV) build --quiet --python $(WHEEL_PYTHON)
	$(UV) venv --quiet --python $(WHEEL_PYTHON) .venv-wheel
	$(UV) pip install --quiet --python .venv-wheel dist/*.whl
	.venv-wheel/bin/lcnn demo
	$(UV) pip install --quiet --python .venv-wheel "$$(echo dist/*.whl)[test]"
	.venv-wheel/bin/pytest --ignore tests/torch $(TESTS)

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

docs: .venv/installed
	.venv/bin/mkdocs build --strict

.venv-demo/installed: pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing --python ">=3.14" .venv-demo
	$(UV) pip install --quiet --python .venv-demo --editable .
	touch $@

.venv/installed: pyproject.toml .python-version | $(UV)
	$(UV) venv --quiet --allow-existing .venv
	$(UV) pip install --quiet --python .venv --editable ".[dev]"
	touch $@

# Run from / because pyenv's python3 fails here unless it has the version in .python-version.
# Debian's python3 may have pip without venv.
.venv-uv/bin/uv:
	cd / && if python3 -m venv "$(CURDIR)/.venv-uv"; \
		then "$(CURDIR)/.venv-uv/bin/python" -m pip install --quiet uv; \
		else python3 -m pip install --quiet --upgrade --target "$(CURDIR)/.venv-uv" uv; fi
