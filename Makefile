# `make demo` and `make test` need only Python 3.11 or later; they install the rest into $(VENV).
PYTHON ?= python3
VENV ?= .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)

.PHONY: demo test test-gpu lint clean

demo: $(VENV)/.demo
	python examples/demo.py

test: $(VENV)/.test
	python -m pytest -n 2 --dist loadfile --no-loadscope-reorder $(TESTS)

test-gpu: $(VENV)/.test
	python -m pytest -m gpu $(TESTS)

lint: $(VENV)/.test $(VENV)/.lint
	ruff check .
	ruff format --check .
	mypy
	lint-imports

$(VENV)/.demo $(VENV)/.test $(VENV)/.lint: $(VENV)/.%: setup.cfg | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable '.[$*]'
	$(VENV)/bin/python -m compileall -q slurm_predict
	touch $@

$(VENV)/bin/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("spredict needs Python 3.11 or later: make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv $(VENV)

clean:
	rm -rf $(VENV) build dist *.egg-info .*_cache
