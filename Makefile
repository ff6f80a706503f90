# Each target sets up what it needs in .venv, at the versions in constraints.txt.
PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo install test lint bench constraints

demo: install
	$(BIN)/sensorfit demo $(ARGS)

install: .venv/has-plot

# The kernels are compiled once first, or every server that the tests start would compile them again.
# Many tests wait for processes, so three workers pay even on two cores.
test: .venv/has-test
	$(BIN)/sensorfit compile
	$(BIN)/pytest --numprocesses 3 --dist worksteal $(ARGS)

lint: .venv/has-lint .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-bench .venv/has-test
	$(BIN)/python -m benchmarks $(ARGS)

constraints: .venv/has-lint
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 --no-header --no-annotate \
		--quiet --output-file constraints.txt $(ARGS)

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
