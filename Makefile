PYTHON ?= python3
BIN := .venv/bin

.PHONY: test demo lint

test: .venv/ready
	$(BIN)/pytest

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
