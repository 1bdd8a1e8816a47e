PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint install mlserver seaweedfs weights

demo: install
	$(BIN)/ownmark demo

test: install mlserver seaweedfs
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

weights: install
	$(BIN)/python -m ownmark.schemes.ring.training
	$(BIN)/python -m ownmark.schemes.font.training

install: .venv/installed

mlserver: .venv/mlserver/installed

.venv/mlserver/installed: | .venv/installed
	$(PYTHON) -m venv .venv/mlserver
	.venv/mlserver/bin/pip install --quiet --upgrade pip  # an old one cannot resolve MLServer
	.venv/mlserver/bin/pip install --quiet --no-compile mlserver==1.7.1 onnxruntime
	touch $@

seaweedfs: .venv/seaweedfs/bin/weed

.venv/seaweedfs/bin/weed: | .venv/installed
	-micromamba create --yes --quiet --prefix $(CURDIR)/.venv/seaweedfs --channel conda-forge seaweedfs

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
