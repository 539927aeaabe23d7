PYTHON ?= python3
BIN := .venv/bin

# Each worker has one core, so the numeric libraries must not start a thread for every core.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal

.PHONY: test test-slow demo lint

test: .venv/ready
	$(PYTEST) -m "not slow"

test-slow: .venv/ready
	$(PYTEST) -m slow

demo: .venv/ready
	$(BIN)/aps demo

# mypy and import-linter can't follow the folders that are installed under another name, so they read an installed copy.
lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/lib build/typed
	$(BIN)/pip install --quiet --no-deps --target build/typed .
	cd build/typed && PYTHONPATH=../.. ../../$(BIN)/lint-imports ../../pyproject.toml --no-cache --no-logo
	cd build/typed && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../mypy -p aps_dspy

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
