PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE_SOURCES := CMakeLists.txt $(shell find cpp_check -name '*.cpp' -o -name '*.h' -o -name '*.hpp' -o -name '*.cmake')
INSTALL := $(BIN)/pip install --quiet --config-settings=build-dir=build/editable --editable

.PHONY: demo test test-quick lint typecheck docs

demo: $(VENV)/.installed
	$(BIN)/voxrecipe run recipes/speaker-encoder.yaml

test: $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-quick: $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not slow"

lint: $(VENV)/.installed-dev typecheck
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(filter %.cpp %.h %.hpp,$(NATIVE_SOURCES))
	PYTHONPATH=build/typing $(BIN)/lint-imports

typecheck: $(VENV)/.installed-dev build/typing/voxrecipe
	MYPYPATH=build/typing $(BIN)/mypy --strict -p voxrecipe

# Static tools need to see the folders as they are installed, inside one package.
build/typing/voxrecipe:
	mkdir -p $@
	touch $@/__init__.py
	ln -s $(addprefix ../../../,runner ops cpp_check recipes) $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml $(NATIVE_SOURCES) | $(BIN)/pip
	$(INSTALL) .
	touch $@

$(VENV)/.installed-dev: pyproject.toml $(NATIVE_SOURCES) | $(BIN)/pip
	$(INSTALL) ".[vits,slurm,test,lint]"
	touch $@ $(VENV)/.installed
