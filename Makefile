PYTHON ?= python3
PYTHON_VERSION := $(shell cat .python-version)
UV := .tools/bin/uv --system-certs
BIN := $(CURDIR)/.venv/bin
# Uses the system's Node.js if it is recent enough, otherwise conda-forge's.
NPM = cd extension && NO_UPDATE_NOTIFIER=1 PATH="$$("$(BIN)/python" -m threadcred.services.runtime.programs):$$PATH" npm
SOURCE_DIRECTORIES := $(shell find extension/src migrations models services stream -type d -not -name __pycache__)
EXTENSION_SOURCES := $(shell find extension/src extension/public) extension/wxt.config.ts services/badges/levels.json stream/links.json

.PHONY: demo test lint lint-python lint-extension install extension browser pgbouncer constraints

demo: install extension
	@echo "The browser extension is in extension/dist: see docs/extension.md"
	exec .venv/bin/threadcred demo

test: install pgbouncer
	$(MAKE) -j 3 lint browser
	.venv/bin/pytest -n 3 --dist loadfile --no-loadscope-reorder

lint: lint-python lint-extension

lint-python: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/lint-imports --no-cache
	.venv/bin/mypy

lint-extension: extension
	$(NPM) run lint
	$(NPM) run typecheck
	$(NPM) run lint:firefox
	.venv/bin/python -m threadcred.services.api > extension/dist/openapi.json
	$(NPM) run types -- --check

install: .venv/linked

extension: extension/dist/chrome/manifest.json

browser: install
	@.ci/browser

pgbouncer:
	@.ci/pgbouncer

# The tools that install Python and the libraries. Run from /, because a version manager would apply .python-version here.
.tools/installed: constraints.txt
	cd / && $(PYTHON) -m venv --clear "$(CURDIR)/.tools"
	.tools/bin/pip install -q --disable-pip-version-check -c constraints.txt platformdirs py-rattler uv
	touch $@

# Uses the system's Python, otherwise conda-forge's. A .venv with another version, or a broken one, is replaced.
ifneq ($(shell .venv/bin/python -c 'import sysconfig; print(sysconfig.get_python_version())' 2>/dev/null),$(PYTHON_VERSION))
.PHONY: .venv/pyvenv.cfg
endif
.venv/pyvenv.cfg: | .tools/installed
	python="$$($(UV) python find --system $(PYTHON_VERSION) 2>/dev/null || .tools/bin/python -P services/runtime/programs.py $(PYTHON_VERSION))" \
		&& rm -rf .venv && $(UV) venv --seed --python "$$python" .venv

# uv's --compile-bytecode would also compile the packages' tests, and hundreds of unused models. Errors are ignored: a few files target other Python versions.
.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt | .tools/installed
	$(UV) pip install -q --python .venv -c constraints.txt setuptools -e '.[all,dev]'
	.venv/bin/python -W ignore -m compileall -qq -j 0 -x '/tests/|/transformers/models/(?!auto|bert|roberta)[^/]+/' .venv/lib || true
	touch $@

# mypy can follow only a strict editable install, which links file by file: a new file needs a new link.
.venv/linked: .venv/installed $(SOURCE_DIRECTORIES)
	$(UV) pip install -q --python .venv --reinstall --no-deps --no-build-isolation -C editable_mode=strict -e .
	.venv/bin/python -m compileall -q build
	touch $@

# Pins the latest release of every library that pyproject.toml allows.
constraints: install
	$(UV) pip compile -q --python .venv --upgrade --extra all --extra dev --no-header --no-annotate pyproject.toml -o constraints.txt

extension/node_modules/.package-lock.json: extension/package-lock.json | .venv/linked
	$(NPM) ci --no-audit --no-fund

extension/dist/chrome/manifest.json: extension/node_modules/.package-lock.json $(EXTENSION_SOURCES)
	$(NPM) run build
