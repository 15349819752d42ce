PYTHON ?= python3
BIN := .venv/bin
FLOORS := .venv-floors
COMPILE := $(BIN)/uv pip compile --quiet --python-version 3.11 --no-header --no-annotate --all-extras pyproject.toml
# .ci/run puts MinIO and other programs here.
export PATH := $(CURDIR)/.tools/bin:$(PATH)

.PHONY: demo test test-floors test-slow lint bench constraints

demo: .venv/.installed
	$(BIN)/otcp demo

test: .venv/.installed
	$(BIN)/pytest -n 2 -m "not slow and not forecasting"

# The same tests on the oldest releases that pyproject.toml allows, which need Python 3.11 or 3.12.
test-floors: $(FLOORS)/.installed
	$(FLOORS)/bin/pytest -n 2 -m "not slow"

test-slow: .venv/.installed
	$(BIN)/pytest -m slow

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# DATA names a folder of real prediction tables; without it, the figures that need them are left out.
bench: .venv/.installed
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -c constraints.txt --group bench
	$(BIN)/python -m compileall -q otcp_dist flows
	$(BIN)/python -m benchmarks $(if $(DATA),--data $(DATA))

# constraints-floors.txt has our own dependencies at their floors, and the newest of all else that fits them.
constraints: .venv/.installed
	$(COMPILE) --universal --group dev --group bench -o constraints.txt
	$(COMPILE) --resolution lowest-direct --no-deps | \
		$(COMPILE) --group test --group forecasting -c - -o constraints-floors.txt

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	test -x $(BIN)/uv || $(BIN)/python -m pip install --quiet -c constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -c constraints.txt -e ".[delta,s3]" --group dev
	touch $@

$(FLOORS)/.installed: constraints-floors.txt .venv/.installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(FLOORS)
	$(BIN)/uv pip install --quiet --python $(FLOORS)/bin/python --compile-bytecode -c constraints-floors.txt \
		-e ".[delta,s3]" --group test --group forecasting
	touch $@
