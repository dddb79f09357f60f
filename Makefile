PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/python -m recmodels.data.demo demo
	$(BIN)/recmodels run --config demo/config.toml

test: .venv/installed
	tests/install-chromium $(BIN)/playwright
	tests/install-servers .venv
	$(BIN)/pytest

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dask,dev,duckdb,mlflow,mysql,postgresql,redis,s3]'
	touch $@
