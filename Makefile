# Each target sets up what it needs under .venv. All it takes is Python 3.11 or later, git and make.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
# One more than there are cores, because many tests spend time waiting.
export PYTEST_XDIST_AUTO_NUM_WORKERS ?= $(shell expr $$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN) + 1)

.PHONY: demo test test-slow test-real test-soak test-lowest test-llm lint audit bench docs surface picture dist clean

demo: $(READY)
	$(BIN)/deile demo

test: $(READY)
	$(BIN)/pytest -q -n auto --dist worksteal -m "not slow and not soak"

# Whole pipeline runs, builds and terminals.
test-slow: $(READY)
	$(BIN)/pytest -q -n auto --dist worksteal -m "slow and not soak"

# Against real components and real projects. It needs a package index.
test-real: $(READY)
	$(BIN)/pytest -q -n auto -m "not soak" tests/real
	$(BIN)/python tests/clis.py $(BIN)/pytest -q -n auto tests/real_clis/test_merges.py

# The pipeline under thousands of crashes, beside a second one, on GitLab and in long scenarios; each coding CLI resuming and failing; more of the cluster.
test-soak: $(READY)
	$(BIN)/pytest -q -s tests/soak
	$(BIN)/pytest -q -n auto -m soak
	$(BIN)/pytest -q -n auto -m soak tests/real
	$(BIN)/python tests/clis.py $(BIN)/pytest -q -n auto tests/real_clis/test_matrix.py

# The tests, with the oldest version of each library that the packages allow. ONLY names some test files.
test-lowest: $(READY)
	$(BIN)/uv venv -q --clear --python $(BIN)/python .cache/lowest
	$(BIN)/uv pip install -q --python .cache/lowest --resolution lowest-direct --editable .
	$(BIN)/uv pip install -q --python .cache/lowest --group dev
	.cache/lowest/bin/pytest -q -n auto -m "not soak" $(ONLY)

# The wire protocols against llama.cpp with a small model. The first run needs micromamba or conda, and a network.
test-llm: $(READY)
	$(BIN)/python tests/llm/install.py
	$(BIN)/pytest -q tests/llm

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Known vulnerabilities in the installed dependencies.
audit: $(READY)
	$(BIN)/uv tool run --quiet pip-audit --skip-editable --path .venv/lib/*/site-packages

bench: $(READY)
	@missed=0; for benchmark in tests/bench/*.py; do $(BIN)/python $$benchmark || missed=1; done; exit $$missed

docs: $(READY)
	$(BIN)/python infra/reference.py

surface: $(READY)
	$(BIN)/python infra/surface.py

picture: $(READY)
	$(BIN)/python tests/picture.py

# The whole, the core alone, and each plugin.
dist: $(READY)
	rm -rf dist
	@for project in . core plugins/*/*/; do (cd $$project && $(CURDIR)/$(BIN)/hatchling build -d $(CURDIR)/dist) || exit 1; done
	$(BIN)/twine check dist/*

clean:
	rm -rf .venv .cache dist

$(READY): pyproject.toml core/pyproject.toml $(wildcard plugins/*/*/pyproject.toml) infra/bundle.py
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "DEILE needs Python 3.11 or later: run make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q --disable-pip-version-check uv
	$(BIN)/uv pip install -q --python $(BIN)/python --editable . --group dev
	@touch $@
