# mypy cannot follow setup.cfg's mapping of folders, so it checks a copy laid out as installed.
typecheck:
	@copy=$$(mktemp -d) && cp -r pipeline $$copy/opencode_rx && cp -r stores sinks $$copy/opencode_rx && \
	  (cd $$copy && $(CURDIR)/.venv/bin/mypy --strict --config-file $(CURDIR)/setup.cfg --cache-dir $(CURDIR)/.mypy_cache -p opencode_rx); \
	  status=$$?; rm -rf $$copy; exit $$status
