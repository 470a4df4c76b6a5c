# `make demo` and `make test` set everything up in $(VENV) first.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-all lint

demo: $(VENV)/.installed
	$(BIN)/lipjax demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n auto --maxprocesses 4 -m "not slow"
	XLA_FLAGS= $(BIN)/pytest -q tests/text/test_other_voters.py -k unruly

test-all: $(VENV)/.installed-dev
	XLA_FLAGS= $(BIN)/pytest -n auto --maxprocesses 4

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e '.[dev]'
	touch $@ $(VENV)/.installed
