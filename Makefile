PYTHON ?= python3
BIN := .venv/bin
# One more than the cores, up to 8, since the Slurm tests mostly wait.
WORKERS ?= $(shell n=$$(getconf _NPROCESSORS_ONLN); echo $$((n < 8 ? n + 1 : 8)))
export PATH := $(CURDIR)/$(BIN):$(PATH)

# Exits with a message unless the Python that runs it is new enough.
REQUIRE_VERSION := -c 'import platform, sys; sys.version_info >= (3, 11) or sys.exit( \
	"readout-kd needs Python 3.11 or later, but " + sys.executable + " is " + \
	platform.python_version() + ". Name a newer one, as in: make PYTHON=python3.12")'

.PHONY: demo test lint format bench lock working-venv

demo: .venv/.installed
	$(BIN)/readout-kd run --cores all

test: lint
	$(BIN)/pytest -n $(WORKERS) --dist loadfile --no-loadscope-reorder

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/snakefmt --check Snakefile rules
	$(BIN)/snakemake --lint

format: .venv/.installed-dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/snakefmt Snakefile rules

bench: .venv/.installed
	$(BIN)/python -m benchmarks $(ARGS)

# Records that the training code, as it is now, still gives the reference losses.
lock: .venv/.installed-dev
	$(BIN)/pytest tests/test_numerics.py -k reference
	$(BIN)/python -m readout_kd.runs.lock

# A .venv that too old a Python made holds nothing, so it is replaced. One that was copied from
# another folder would run that folder's code, but may hold a hand-picked torch, so it is left.
working-venv:
	@if [ ! -e .venv ] || grep -qsE '^version = 3\.([0-9]|10)\.' .venv/pyvenv.cfg; then \
		PATH="$${PATH#*:}" && $(PYTHON) $(REQUIRE_VERSION) && $(PYTHON) -m venv --clear .venv; \
	elif [ ! -x $(BIN)/python ] || ! grep -qsF "$$(cd .venv && pwd -P)/bin/" $(BIN)/pip; then \
		echo ".venv has lost its Python or pip, or was made in another folder. Delete it and try again." >&2; \
		exit 1; \
	fi

.venv/.installed: pyproject.toml | working-venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | working-venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch .venv/.installed $@
