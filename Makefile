PYTHON ?= python3
BIN := .venv/bin
FOLDERS := pipeline sources operators sinks apps

.PHONY: benchmarks demo test lint

demo: .venv/core
	$(BIN)/ranvier demo

test: .venv/extras
	$(BIN)/pytest --numprocesses 2 --dist loadfile

benchmarks: .venv/extras
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[benchmarks]"
	$(BIN)/python benchmarks/report.py

# mypy does not follow setup.cfg's package_dir, so the folders are linked under the namespace.
lint: .venv/extras
	$(BIN)/ruff check . .ci
	$(BIN)/ruff format --check . .ci
	mkdir -p build/typed/ranvier
	for folder in $(FOLDERS); do ln -sfn ../../../$$folder build/typed/ranvier/$$folder; done
	$(BIN)/mypy -p ranvier
	$(BIN)/python .ci/check_layers.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core: setup.cfg constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e .
	touch $@

.venv/extras: setup.cfg constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[agents,cuda,dev,games,hdf5,micromanager,nwb,points,serial]"
	touch $@ .venv/core
