PYTHON ?= python3
# Add -musl on Alpine, or -baseline for a processor without AVX2.
PLATFORM ?= $(shell node -p "process.platform + '-' + process.arch")
OPENCODE_1 := 1.19.5
OPENCODE_2 := 2.2.5

BIN := .venv/bin
VENV := .venv/installed
SERVERS := .tools/opencode/fetched-$(OPENCODE_1)-$(OPENCODE_2)

.PHONY: demo test setup lint typecheck

demo: setup
	@$(BIN)/opencode-rx demo --binary .tools/opencode/node_modules/@opencode/cli-*/bin/opencode

test: setup
	$(BIN)/pytest $(PYTEST)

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

lint:
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy cannot follow setup.cfg's mapping of folders, so it checks a copy laid out as installed.
typecheck:
	@copy=$$(mktemp -d) && cp -r pipeline $$copy/opencode_rx && cp -r stores sinks $$copy/opencode_rx && \
	  (cd $$copy && $(CURDIR)/.venv/bin/mypy --strict --config-file $(CURDIR)/setup.cfg --cache-dir $(CURDIR)/.mypy_cache -p opencode_rx); \
	  status=$$?; rm -rf $$copy; exit $$status
