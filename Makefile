# Each target sets up what it needs under .venv. All it takes is Python 3.11 or later, git and make.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready

.PHONY: demo test test-real lint bench dist clean

demo: $(READY)
	$(BIN)/deile demo

test: $(READY)
	$(BIN)/pytest -q -n auto

# Against real components and real projects. It needs a package index.
test-real: $(READY)
	$(BIN)/pytest -q -n auto tests/real

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	@for benchmark in tests/bench/*.py; do $(BIN)/python $$benchmark || exit 1; done

dist: $(READY)
	$(BIN)/hatchling build

clean:
	rm -rf .venv .cache dist

$(READY): pyproject.toml core/pyproject.toml $(wildcard plugins/*/*/pyproject.toml) infra/bundle.py
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "DEILE needs Python 3.11 or later: run make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q --disable-pip-version-check uv
	$(BIN)/uv pip install -q --python $(BIN)/python --editable . --group dev
	@touch $@
