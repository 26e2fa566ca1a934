PYTHON ?= python3
BIN := .venv/bin

# For `make bench`: a folder of real runs, one of their key facts, and the two recall sets.
RUNS ?=
FACTS ?=
LOCOMO ?=
LONGMEMEVAL ?=
# The events in the largest stores. A small number makes a quick run.
LARGE ?= 1000000
# For `make test-python`: a version such as 3.11. Empty means the newest.
VERSION ?=
ON_RUNS := $(if $(RUNS),--runs $(RUNS))

.PHONY: demo test test-all test-lowest test-python lint pins bench

demo: .venv/installed
	$(BIN)/memstore demo

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto -m "not slow"

test-all: test
	$(BIN)/pytest -q -m slow

# The tools for development have no bounds, so only what users install is held down.
test-lowest:
	uv venv -q --clear --python $(PYTHON) .cache/lowest
	uv pip compile -q --python .cache/lowest --resolution lowest-direct --extra all pyproject.toml >.cache/lowest/pins.txt
	uv pip install -q --python .cache/lowest -c .cache/lowest/pins.txt -e ".[dev]"
	.cache/lowest/bin/pytest -q -n auto -m "not slow"

test-python:
	rm -rf .cache/python
	micromamba create -q -y --override-channels -c conda-forge -p $(CURDIR)/.cache/python python$(addprefix =,$(VERSION)) pip
	.cache/python/bin/python -m pip install -q -e ".[test]"
	.cache/python/bin/python --version
	.cache/python/bin/python -m pytest -q -n auto -m "not slow"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pins:
	rm -rf .venv
	$(MAKE) .venv/installed-dev
	{ echo '# The versions that CI lints and tests with. `make pins` renews them.'; $(BIN)/pip freeze --exclude-editable; } >.ci/pins.txt

# A line that begins with - exits 1 on a missed target, which must not stop the others.
bench: .venv/installed-dev .cache/peers/installed
	$(BIN)/python benchmarks/speed.py $(ON_RUNS)
	$(BIN)/python benchmarks/speed.py $(ON_RUNS) --events $$(($(LARGE) / 5))
	$(BIN)/python benchmarks/fit.py $(ON_RUNS)
	$(BIN)/python benchmarks/latency.py $(ON_RUNS)
	$(BIN)/python benchmarks/scale.py $(ON_RUNS) --events $(LARGE)
	$(BIN)/python benchmarks/scale.py $(ON_RUNS) --events $(LARGE) --shape one --distinct
	.cache/peers/bin/python benchmarks/peers.py $(ON_RUNS)
	.cache/peers/bin/python benchmarks/peers.py $(ON_RUNS) --history $(LARGE) --patience 90
	$(BIN)/python benchmarks/retention.py $(ON_RUNS) $(if $(FACTS),--facts $(FACTS)) --plot .cache/retention.png
	$(BIN)/python benchmarks/repeated.py $(ON_RUNS)
	$(if $(LOCOMO),$(BIN)/python benchmarks/recall.py $(LOCOMO) --budget 2000,@echo "Skipped: LOCOMO is not set.")
	$(if $(LONGMEMEVAL),$(BIN)/python benchmarks/recall.py $(LONGMEMEVAL) --budget 4000,@echo "Skipped: LONGMEMEVAL is not set.")
	$(BIN)/python benchmarks/governance.py
	-$(BIN)/python benchmarks/search.py $(ON_RUNS) --events $$(($(LARGE) / 5))
	$(BIN)/python benchmarks/people.py
	-$(BIN)/python benchmarks/group.py $(ON_RUNS)
	-$(BIN)/python benchmarks/hook.py
	$(BIN)/python benchmarks/slow_model.py $(ON_RUNS)
	-$(BIN)/python benchmarks/live.py $(ON_RUNS)
	-$(BIN)/python benchmarks/large.py $(ON_RUNS)
	-$(BIN)/python benchmarks/server.py
	-$(BIN)/python benchmarks/proxy.py $(ON_RUNS) --peer .cache/peers/bin/cliff
	$(BIN)/python benchmarks/ways.py $(ON_RUNS)
	$(BIN)/python benchmarks/cluster.py $(ON_RUNS)
	$(BIN)/python benchmarks/processes.py
	$(BIN)/python benchmarks/faults.py

.cache/peers/installed: benchmarks/peers.txt pyproject.toml
	$(PYTHON) -m venv .cache/peers
	.cache/peers/bin/pip install -q -e . -r benchmarks/peers.txt
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[dev]"
	touch $@ .venv/installed
