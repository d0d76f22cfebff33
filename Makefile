PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= dev
BIN := $(abspath $(VENV))/bin
SOURCES := pyproject.toml hatch_build.py $(wildcard extension/*.json extension/plugin/*.json)
# Folders are listed too, so that removing a file counts as a change.
SOURCES += $(shell find extension/src extension/plugin/src -not -path "*/.*")
INSTALL ?= "$(BIN)/python" -m pip install
PYTEST = "$(BIN)/python" -m pytest -n auto --maxprocesses 4 --dist worksteal
NPM = cd extension && export PATH="$(BIN):$$PATH" && npm
BENCHMARKS ?= import_speed explorer_speed train_speed plumbing_cost live_view_cost generate_speed \
	stream_speed quantize_speed capture_speed patching_speed attribution_accuracy experts_cost \
	load_memory text_memory corpus_memory lesson_speed ode_speed grading_speed

.PHONY: lab test notebooks lessons test-browser test-accelerator lint frontend generated docs \
	screenshots benchmarks

# Opens the tour. Pass JupyterLab's flags as in: make lab FLAGS="--no-browser --port 9000"
lab: $(VENV)/installed
	"$(BIN)/jaxtutor" lab workspace -- $(FLAGS)

# Pass pytest's flags as in: make test FLAGS="tests/effects -x"
test: $(VENV)/installed-dev
	$(PYTEST) -m "not (lessons or browser or install)" $(FLAGS)

notebooks: $(VENV)/installed
	"$(BIN)/jaxtutor" verify --update $(FLAGS)

lessons: $(VENV)/installed-dev
	$(PYTEST) -m lessons $(FLAGS)

# These take turns, since a page and its kernel already keep two cores busy.
test-browser: $(VENV)/installed-dev
	$(PYTEST) -n 0 -m "browser or install" $(FLAGS)

# For a GPU or a TPU. To rehearse on a CPU: make test-accelerator FLAGS=--small
test-accelerator: $(VENV)/installed
	"$(BIN)/python" -m tests.accelerator $(FLAGS)

lint: $(VENV)/installed-dev
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	"$(BIN)/mypy"
	$(NPM) ci --no-audit --no-fund && npm run lint

# Installing is what builds it, and copies the plugin to where JupyterLab looks.
frontend: $(VENV)/installed

generated: $(VENV)/installed
	"$(BIN)/python" extension/generate.py

docs: $(VENV)/installed
	"$(BIN)/python" docs/reference.py

screenshots: $(VENV)/installed-dev
	"$(BIN)/python" -m tests.browser.screenshots docs/images

# Pick some as in: make benchmarks BENCHMARKS=train_speed
benchmarks: $(VENV)/installed-peers
	for name in $(BENCHMARKS); do PYTHONPATH=. "$(BIN)/python" benchmarks/$$name.py $(FLAGS) || exit; done

$(VENV)/created:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("jaxtutor needs Python 3.11 or newer. Name one, as in: make lab PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	touch $@

# Installing also rebuilds the front end, which is why its sources are listed.
$(VENV)/installed: $(VENV)/created $(SOURCES)
	$(INSTALL) -e .
	touch $@

$(VENV)/installed-dev: $(VENV)/created $(SOURCES)
	$(INSTALL) -e ".[$(EXTRAS)]"
	touch $@ $(VENV)/installed

$(VENV)/installed-peers: $(VENV)/installed-dev
	$(INSTALL) -e ".[peers]"
	touch $@
