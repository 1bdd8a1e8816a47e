PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint install weights

demo: install
	$(BIN)/ownmark demo

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

weights: install
	$(BIN)/python -m ownmark.schemes.ring.training
	$(BIN)/python -m ownmark.schemes.font.training

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
