PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= dev
BIN := $(abspath $(VENV))/bin
SOURCES := pyproject.toml hatch_build.py $(wildcard extension/*.json extension/plugin/*.json)
# Folders are listed too, so that removing a file counts as a change.
SOURCES += $(shell find extension/src extension/plugin/src -not -path "*/.*")

.PHONY: lab test lint lessons screenshots

# Opens the tour. Pass JupyterLab's flags as in: make lab FLAGS="--no-browser --port 9000"
lab: $(VENV)/installed
	"$(BIN)/jaxtutor" lab workspace -- $(FLAGS)

# Pass pytest's flags as in: make test FLAGS="tests/effects -x"
test: $(VENV)/installed-dev
	"$(BIN)/python" -m pytest $(FLAGS)

lint: $(VENV)/installed-dev
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	"$(BIN)/mypy"
	cd extension && export PATH="$(BIN):$$PATH" && npm ci --no-audit --no-fund && npm run lint

lessons: $(VENV)/installed
	"$(BIN)/jaxtutor" verify --update

screenshots: $(VENV)/installed-dev
	"$(BIN)/python" -m tests.browser.screenshots docs/images

$(VENV)/created:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("jaxtutor needs Python 3.11 or newer. Name one, as in: make lab PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	touch $@

# Installing also rebuilds the front end, which is why its sources are listed.
$(VENV)/installed: $(VENV)/created $(SOURCES)
	"$(BIN)/python" -m pip install -e .
	touch $@

$(VENV)/installed-dev: $(VENV)/created $(SOURCES)
	"$(BIN)/python" -m pip install -e ".[$(EXTRAS)]"
	touch $@ $(VENV)/installed
