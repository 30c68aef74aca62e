PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
# CrewAI pins packages that the other frameworks cannot live with, so it has its own virtualenv.
CREWAI := .venv-crewai
# So have the peers of the fault campaign, which nothing else needs.
CAMPAIGN := .venv-campaign
LOCK := uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate pyproject.toml

.PHONY: demo test simulate campaign lint format dashboards lock

demo: $(READY)
	$(BIN)/otel-effects demo

test: .venv/.ready-to-test $(CREWAI)/.ready
	$(BIN)/python -m tests.support.collector
	$(BIN)/pytest
	$(CREWAI)/bin/pytest tests/frameworks_crewai

simulate: .venv/.ready-to-test
	$(BIN)/python -m tests.simulation

campaign: $(CAMPAIGN)/.ready
	$(CAMPAIGN)/bin/python -m benchmarks.campaign

lint: .venv/.ready-to-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: .venv/.ready-to-test
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

dashboards: .venv/.ready-to-test
	$(BIN)/python -m dashboards

# Needs uv. The files hold names and versions only, so they work with any package index.
lock:
	$(LOCK) --all-extras --group dev --group frameworks --output-file locks/test.txt
	$(LOCK) --extra demo --extra processor --constraint locks/test.txt --output-file locks/demo.txt
	$(LOCK) --group crewai --output-file locks/crewai.txt
	$(LOCK) --group campaign --output-file locks/campaign.txt

define install
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-deps --no-compile --requirement $<
	$(@D)/bin/pip install --quiet --no-deps --editable .
	touch $@
endef

$(READY): locks/demo.txt pyproject.toml
	$(install)

.venv/.ready-to-test: locks/test.txt pyproject.toml
	$(install)

$(CREWAI)/.ready: locks/crewai.txt pyproject.toml
	$(install)

$(CAMPAIGN)/.ready: locks/campaign.txt pyproject.toml
	$(install)
