PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CPP_SOURCES := $(shell find cpp_check tests -name '*.cpp' -o -name '*.h' -o -name '*.hpp')
BUILD_FILES := pyproject.toml CMakeLists.txt $(shell find cpp_check -name '*.cmake' -o -name CMakeLists.txt)
INSTALL := $(BIN)/pip install --config-settings=build-dir=build/editable
EXTRAS := vits,slurm,fetch,s3,gcs,test,lint
PYTEST := $(BIN)/pytest --numprocesses 2 --dist worksteal

.PHONY: demo test test-quick lint typecheck docs aarch64 fuzz slurm gpu-check notebook soak llama-tts

demo: $(VENV)/.installed
	$(BIN)/voxrecipe run recipes/speaker-encoder.yaml

test: $(VENV)/.installed-dev build/qwen-tts/.installed
	$(PYTEST)

test-quick: $(VENV)/.installed-dev
	$(PYTEST) -m "not slow"

lint: typecheck
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(CPP_SOURCES)
	PYTHONPATH=build/typing $(BIN)/lint-imports

typecheck: $(VENV)/.installed-dev build/typing/voxrecipe
	MYPYPATH=build/typing $(BIN)/mypy --strict -p voxrecipe

docs: $(VENV)/.installed
	$(BIN)/voxrecipe ops --markdown > docs/ops.md

aarch64: $(VENV)/.installed-dev
	PYTHON=$(abspath $(BIN)/python) scripts/aarch64-check.sh

fuzz: $(VENV)/.installed-dev
	PYTHON=$(abspath $(BIN)/python) scripts/fuzz.sh

slurm: $(VENV)/.installed-dev
	scripts/slurm-check.sh $(abspath $(BIN)/voxrecipe)

soak: $(VENV)/.installed-dev
	$(PYTEST) -m soak
	$(BIN)/python -m tests.histories toy --histories 25
	$(BIN)/python -m tests.histories real
	$(BIN)/python benchmarks/soak.py

llama-tts: $(VENV)/.installed-dev build/qwen-tts/.installed
	scripts/build-llama-tts.sh $(abspath $(BIN)/python) build/llama.cpp
	PATH="$(abspath build/llama.cpp/bin):$$PATH" $(BIN)/pytest -m "" tests/ops/families/qwen3_tts

# The tests' oracle for Qwen3-TTS. It pins an old transformers, so only its own process sees these.
build/qwen-tts/.installed: | $(VENV)/.pip
	$(BIN)/pip install --no-deps --upgrade --target $(@D) qwen-tts==0.1.1 transformers==4.57.3 \
		accelerate==1.12.0 huggingface-hub==0.36.2 tokenizers==0.22.2 sox==1.5.0 einops==0.8.2
	touch $@

# SPEECH is transcribed speech at 22,050 Hz, such as LJSpeech. Without it, the sample corpus is used.
gpu-check: $(VENV)/.installed-dev build/qwen-tts/.installed
	scripts/gpu-check.sh $(abspath $(BIN)) $(SPEECH)

notebook: $(VENV)/.installed-dev
	$(BIN)/python -m tests.notebook

# Static tools need to see the folders as they are installed, inside one package.
build/typing/voxrecipe:
	mkdir -p $@
	touch $@/__init__.py
	ln -s $(addprefix ../../../,runner ops cpp_check recipes) $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: $(BUILD_FILES) $(CPP_SOURCES) | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

# In two parts, so that with --jobs the C++ compiles while the libraries unpack.
$(VENV)/.installed-dev: $(VENV)/.libraries $(VENV)/.built
	touch $@ $(VENV)/.installed

$(VENV)/.libraries: pyproject.toml | $(VENV)/.pip
	$(BIN)/pip install --only-deps ".[$(EXTRAS)]"
	touch $@

# The libraries take longer and can use only one core, so they go first.
$(VENV)/.built: $(BUILD_FILES) $(CPP_SOURCES) | $(VENV)/.pip
	nice $(INSTALL) --config-settings=cmake.define.VOXRECIPE_WERROR=ON --no-deps --editable .
	touch $@

# --only-deps is new in this pip. setuptools is replaced now, and not under a running build.
$(VENV)/.pip: | $(BIN)/pip
	$(BIN)/pip install "pip~=26.2" "setuptools>=77"
	touch $@
