PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
# CrewAI pins packages that the other frameworks cannot live with, so it has its own virtualenv.
CREWAI := .venv-crewai
# So do Google ADK and Strands. LlamaIndex, smolagents, Agent Framework and Agno share theirs.
AGENTS := .venv-agents
LOCK := uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate pyproject.toml
WITH_LOWEST := tests/core tests/store tests/telemetry tests/cli/test_ops.py tests/cli/test_setup.py \
	tests/instrumentation tests/surface/test_boundary.py tests/surface/test_mcp.py \
	tests/processor/test_protocol.py tests/processor/test_access.py -k 'not openais'
# Where .ci/run puts Node. It goes first, because the Node on the PATH may be too old.
WITH_NODE := PATH="$${XDG_CACHE_HOME:-$$HOME/.cache}/otel-effects/node/bin:$$PATH"
NPM_READY := node_modules/.package-lock.json
# Two workers a core, because many tests wait for a server. `WORKERS=0` runs them in one process.
WORKERS ?= $(shell $(PYTHON) -c 'import os; print(min(2 * os.cpu_count(), 8))')
# A file stays with one worker, so that its shared servers start once. Files go out in the order of
# collection: the default order, most tests first, would leave the longest files until last.
PARALLEL = --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder

# Container images often set this. Each process that a test starts would then compile every module
# that it imports, because the virtualenvs are installed without bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo check test shipping bench simulate campaign lint format dashboards lock

demo: $(READY)
	$(BIN)/otel-effects demo

# These tests hardly wait, so more workers than cores would only repeat the imports.
check: WORKERS = auto
check: lint
	$(BIN)/pytest $(PARALLEL) --quiet -m 'not slow' -k 'not postgresql'

test: .venv/.ready-to-test $(CREWAI)/.ready $(AGENTS)/.ready $(NPM_READY)
	$(BIN)/python -m tests.support.collector
	$(BIN)/pytest $(PARALLEL)
	$(CREWAI)/bin/pytest $(PARALLEL) tests/frameworks_crewai
	$(AGENTS)/bin/pytest $(PARALLEL) tests/frameworks_agents

# Installs outside the checkout, from a wheel and from git, and then tries the oldest dependencies.
shipping: .venv-lowest/.ready $(NPM_READY)
	.venv-lowest/bin/pytest $(PARALLEL) tests/shipping $(WITH_LOWEST)

bench: .venv-bench/.ready
	.venv-bench/bin/python -m benchmarks.bench $(ONLY)

simulate: .venv/.ready-to-test
	$(BIN)/python -m tests.simulation.on_call
	$(BIN)/python -m tests.simulation --jobs $$(getconf _NPROCESSORS_ONLN)

campaign: .venv-campaign/.ready
	.venv-campaign/bin/python -m benchmarks.campaign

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
	$(LOCK) --all-extras --group dev --group frameworks --group jobs --group providers --output-file locks/test.txt
	$(LOCK) --extra demo --extra processor --constraint locks/test.txt --output-file locks/demo.txt
	$(LOCK) --group crewai --output-file locks/crewai.txt
	$(LOCK) --group agents --output-file locks/agents.txt
	$(LOCK) --extra processor --extra postgres --extra proxy --group bench --output-file locks/bench.txt
	$(LOCK) --all-extras --group lowest --resolution lowest-direct --output-file locks/lowest.txt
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

.venv-%/.ready: locks/%.txt pyproject.toml
	$(install)

# With no npm, nothing is installed, and the tests that need Node skip.
$(NPM_READY): package.json package-lock.json
	export $(WITH_NODE); if command -v npm > /dev/null; then \
		npm ci --ignore-scripts --no-audit --no-fund --no-update-notifier; fi
