PYTHON ?= python3
BIN := .venv/bin
# .ci/run puts MinIO and other programs here.
export PATH := $(CURDIR)/.tools/bin:$(PATH)

.PHONY: demo test test-slow lint bench constraints

demo: .venv/.installed
	$(BIN)/otcp demo

test: .venv/.installed
	$(BIN)/pytest -n 2 -m "not slow"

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
	$(BIN)/python -m benchmarks $(if $(DATA),--data $(DATA))

constraints: .venv/.installed
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra s3 --group dev --group bench pyproject.toml -o constraints.txt

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	test -x $(BIN)/uv || $(BIN)/python -m pip install --quiet -c constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -c constraints.txt -e ".[s3]" --group dev
	touch $@
