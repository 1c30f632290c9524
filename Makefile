PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
ANSIBLE := build/ansible
ARCH ?= $(shell uname -m)

.PHONY: demo test lint lint-ansible bundle test-vm
demo: $(READY)
	@$(BIN)/jobwarden demo

test: $(READY)
	$(BIN)/pytest

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

lint-ansible: $(ANSIBLE)/.ready
	cd deploy/ansible && PATH="$(abspath $(ANSIBLE))/bin:$$PATH" ansible-lint --offline --profile production --project-dir .

bundle: $(READY)
	@$(BIN)/python deploy/bundle/build.py --arch $(ARCH)

test-vm: $(READY)
	$(BIN)/pytest --exitfirst --verbose --capture=no --timeout=3600 tests/vm/installation.py

$(ANSIBLE)/.ready: deploy/ansible/requirements.txt
	$(PYTHON) -m venv $(ANSIBLE)
	$(ANSIBLE)/bin/pip install --quiet --requirement $<
	touch $@

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
