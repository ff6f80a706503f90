# Each target sets up what it needs in .venv, at the versions in constraints.txt.
PYTHON ?= python3
BIN = .venv/bin
QUICK = kernels/jit kernels/test_contract.py clients/protocol clients/tables clients/test_client.py \
	clients/test_sklearn.py service/api service/cli/test_fit.py service/store/test_connection.py service/test_formats.py

.PHONY: demo install test test-bounds test-oldest lint bench constraints

demo: install
	$(BIN)/sensorfit demo $(ARGS)

install: .venv/has-plot

# The kernels are compiled once first, or every server that the tests start would compile them again.
# Many tests wait for processes, so three workers pay even on two cores.
test: .venv/has-test
	$(BIN)/sensorfit compile
	$(BIN)/pytest --numprocesses 3 --dist worksteal $(ARGS)

# With every index checked, which kernels otherwise leave out.
test-bounds: .venv/has-test
	NUMBA_BOUNDSCHECK=1 $(BIN)/sensorfit compile
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest --numprocesses 2 --dist worksteal tests/kernels tests/service/engine/test_queues.py $(ARGS)

# The quick tests, with each dependency at its floor.
test-oldest: .venv/has-lint
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/oldest
	$(BIN)/uv pip install --quiet --python .venv/oldest --resolution lowest-direct --editable '.[test]'
	.venv/oldest/bin/sensorfit compile
	.venv/oldest/bin/pytest --numprocesses 3 --dist worksteal $(QUICK:%=tests/%) $(ARGS)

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
