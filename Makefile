PYTHON ?= python3
# Add -musl on Alpine, or -baseline for a processor without AVX2.
PLATFORM ?= $(shell node -p "process.platform + '-' + process.arch")
OPENCODE_1 := 1.19.5
OPENCODE_2 := 2.2.5
AI := 7.1.21
AI_REACT := 4.0.192
REACT := 18.3.1
AG_UI := 1.0.5

BIN := .venv/bin
LAYOUT := .venv/layout
VENV := .venv/installed
COMPILED := build/packed
SERVERS := .tools/opencode/fetched-$(OPENCODE_1)-$(OPENCODE_2)
PEERS := .tools/peers/fetched-2
CLIENTS := .tools/clients/fetched-$(AI)-$(AI_REACT)-$(REACT)-$(AG_UI)

.PHONY: demo test test-fast bench wheel setup redis ripgrep lint layout typecheck

demo: setup
	@$(BIN)/opencode-rx demo --binary .tools/opencode/node_modules/@opencode/cli-*/bin/opencode

test: setup redis ripgrep $(CLIENTS)
	$(BIN)/pytest $(PYTEST)

# Every test that needs nothing but Python. tests/conftest.py says how tests get these markers.
# Many start a Python of their own, so bytecode is cached even where the environment turns that off.
test-fast: $(VENV)
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n logical --dist worksteal -m "not (opencode or redis or browser or registry or slow)" $(PYTEST)

setup: $(VENV) $(SERVERS)

$(VENV): setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@

# The platform packages hold the binaries, and need no install script.
$(SERVERS):
	npm install --no-save --no-audit --no-fund --ignore-scripts --prefix $(@D) \
	  opencode-$(PLATFORM)@$(OPENCODE_1) @opencode/cli-$(PLATFORM)@$(OPENCODE_2)
	@touch $@

export PATH := $(PATH):$(CURDIR)/.tools/redis/bin:$(CURDIR)/.tools/ripgrep/bin
CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))

# Without ripgrep, OpenCode 1.x tries to download it to load a skill.
redis: PROGRAM = redis-server
redis: PACKAGE = redis-server
ripgrep: PROGRAM = rg
ripgrep: PACKAGE = ripgrep
redis ripgrep:
	@if command -v $(PROGRAM) >/dev/null; then :; \
	elif [ -n "$(CONDA)" ]; then $(CONDA) create --yes --quiet --prefix "$(CURDIR)/.tools/$@" --override-channels --channel conda-forge $(PACKAGE); \
	elif command -v brew >/dev/null; then brew install $@; \
	elif command -v apt-get >/dev/null && [ -w /usr/bin ]; then apt-get update -qq && apt-get install -qq --no-install-recommends $(PACKAGE); \
	else echo "The tests need $(PROGRAM): sudo apt-get install $(PACKAGE) (or: sudo dnf install $@)" >&2; exit 1; fi

# The front ends' own clients, which the tests of the AI SDK and AG-UI routes run.
$(CLIENTS):
	npm install --no-save --no-audit --no-fund --ignore-scripts --loglevel=error --prefix $(@D) \
	  ai@$(AI) @ai-sdk/react@$(AI_REACT) react@$(REACT) react-test-renderer@$(REACT) @ag-ui/client@$(AG_UI)
	@touch $@

bench: setup redis $(PEERS) $(COMPILED)
	$(BIN)/python -m benchmarks $(BENCH)

# The clients that we are timed against, installed apart from the project.
$(PEERS):
	npm install --no-save --no-audit --no-fund --ignore-scripts --loglevel=error --prefix $(@D) \
	  @opencode-ai/sdk@1.19.5 @opencode/client@2.3.0 ccusage@20.0.24
	$(PYTHON) -m venv $(@D)/py
	$(@D)/py/bin/pip install --quiet --disable-pip-version-check \
	  opencode-ai==0.1.0a36 opencode-client-python==0.2.0 opencode-python-sdk==0.2.3
	@touch $@

# The compiled modules check their annotations as they run, so the tests of the mapping run on them too.
wheel: $(COMPILED)
	PYTHONPATH=build/compiled $(BIN)/pytest -q -m "not (opencode or redis)" tests/protocol tests/operators tests/sources

$(COMPILED): $(VENV) .ci/wheel $(shell find pipeline sinks stores -type f -not -name '*.pyc')
	.ci/wheel
	@touch $@

lint: layout
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd $(LAYOUT) && ../../$(BIN)/lint-imports ../../setup.cfg --no-cache --no-logo

# mypy and import-linter cannot follow setup.cfg's mapping of folders, so they check links to the source
# that are laid out as it is installed.
layout:
	@rm -rf $(LAYOUT) && mkdir -p $(LAYOUT)/opencode_rx
	@ln -s "$(CURDIR)"/pipeline/* "$(CURDIR)/stores" "$(CURDIR)/sinks" $(LAYOUT)/opencode_rx

typecheck: layout
	cd $(LAYOUT) && ../../$(BIN)/mypy --config-file ../../setup.cfg --cache-dir ../../.mypy_cache -p opencode_rx
