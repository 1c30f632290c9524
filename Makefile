PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
ANSIBLE := build/ansible
WORKLOADS := build/workloads
ARCH ?= $(shell uname -m)
# Tests on a cluster mostly wait, so more of them run at once than there are cores.
LABS ?= 6

.PHONY: bench demo test soak lint lint-ansible bundle test-vm test-workloads
demo: $(READY)
	@$(BIN)/jobwarden demo

test: $(READY)
	$(BIN)/pytest --numprocesses=auto -m "not cluster"
	$(BIN)/pytest --numprocesses=$(LABS) -m cluster

soak: $(READY)
	SOAK=1 $(BIN)/pytest --numprocesses=$(LABS) tests/faults
	$(BIN)/python -m tests.policy.simulation 5000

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

# LOAD=2 keeps two busy processes on the same CPUs.
test-workloads: $(READY) $(WORKLOADS)/.ready
	WORKLOADS_PYTHON=$(abspath $(WORKLOADS))/bin/python LOAD=$(LOAD) \
		$(BIN)/pytest --quiet --tb=short --durations=3 tests/workloads/frameworks.py

$(WORKLOADS)/.ready: tests/workloads/requirements.txt
	$(PYTHON) -m venv $(WORKLOADS)
	$(WORKLOADS)/bin/pip install --quiet --requirement $<
	touch $@

$(ANSIBLE)/.ready: deploy/ansible/requirements.txt
	$(PYTHON) -m venv $(ANSIBLE)
	$(ANSIBLE)/bin/pip install --quiet --requirement $<
	touch $@

# Run as root for the agent's, which starts Slurm. One that fails does not stop the others.
bench: $(READY)
	@failed=0; for name in agent evaluator scrape ledger usage pages assess; do \
		echo "== $$name"; $(BIN)/python benchmarks/$$name.py || failed=1; \
	done; exit $$failed

$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
