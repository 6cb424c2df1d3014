# Each target sets up what it needs.
PYTHON ?= python3
# On Linux, PyPI's torch brings several GB of CUDA libraries, so PyTorch's CPU index is tried first.
TORCH_FLAGS ?= --index-url https://download.pytorch.org/whl/cpu --retries 1 --timeout 15
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint benchmarks

demo: .venv/installed
	$(BIN)/servo-rl demo

test: .venv/installed-test
	$(BIN)/python -m pytest -q -n auto --dist worksteal

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: .venv/installed-test
	$(INSTALL) --requirement benchmarks/requirements.txt
	$(INSTALL) --ignore-requires-python --no-deps better-actuator-models==1.0.2 colorama
	$(BIN)/python -m benchmarks $(FLAGS) $(TOPICS)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --no-deps $(TORCH_FLAGS) torch==2.13.0 || $(INSTALL) torch==2.13.0
	$(INSTALL) --editable .
	touch $@

.venv/installed-%: .venv/installed
	$(INSTALL) --editable ".[$*]"
	touch $@
