# Not the newest Python, for which ONNX Runtime has no build yet.
VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
# One more than the cores, up to 8, since the Slurm tests mostly wait.
WORKERS ?= $(shell n=$$(getconf _NPROCESSORS_ONLN); echo $$((n < 8 ? n + 1 : 8)))
export PATH := $(CURDIR)/$(BIN):$(PATH)

IS_NEW_ENOUGH := -c 'import sys; sys.exit(sys.version_info < tuple(map(int, "$(VERSION)".split("."))))'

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

# A .venv that was copied from another folder would run that folder's code. It may hold a
# hand-picked torch, so it is never replaced.
working-venv:
	@if [ ! -e .venv ]; then \
		PATH="$${PATH#*:}"; \
		$(PYTHON) $(IS_NEW_ENOUGH) || { \
			echo "readout-kd needs Python $(VERSION). Install it, or name it: make PYTHON=/path/to/python" >&2; \
			exit 1; \
		}; \
		$(PYTHON) -m venv .venv; \
	elif ! $(BIN)/python $(IS_NEW_ENOUGH) || ! grep -qsF "$$(cd .venv && pwd -P)/bin/" $(BIN)/pip; then \
		echo ".venv lacks Python $(VERSION) or pip, or was made in another folder. Delete it and try again." >&2; \
		exit 1; \
	fi

.venv/.installed: pyproject.toml | working-venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | working-venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch .venv/.installed $@
