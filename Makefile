PYTHON ?= python3
VENV ?= .venv
ARGS ?= peers
BIN := $(VENV)/bin

# The tests start hundreds of processes, each of which would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench

demo: $(VENV)/installed
	$(BIN)/streampca demo

test: $(VENV)/installed
	$(BIN)/pytest -n auto --maxprocesses 4

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The newest releases of the peers need Python 3.12: make bench PYTHON=python3.12
bench: .venv-bench/installed
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE .venv-bench/bin/python -m benchmarks $(ARGS)

$(VENV)/installed: EXTRA = dev
.venv-bench/installed: EXTRA = bench
%/installed: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet --editable ".[$(EXTRA)]"
	touch $@
