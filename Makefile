# Every target makes what it needs: the virtual environment and, without a GPU, a Vulkan driver for the CPU.
SHELL := bash
PYTHON ?= python3
VENV ?= .venv
JOBS ?= 2
BIN := $(VENV)/bin
LOCK := requirements-dev.lock
INSTALLED := $(VENV)/installed
DRIVER := PYTHON=$(BIN)/python scripts/driver.sh
PORT := $(DRIVER) run $(BIN)/python -m port
# A file stays with one worker, so that two seldom compile the same kernels at once.
PYTEST := $(BIN)/python -m pytest -n $(JOBS) --dist loadfile

.PHONY: demo test test-all models lint wheel-test install drivers browser lock
.NOTPARALLEL:

# A CPU driver spends most of a first run compiling kernels on one core, so the video is made meanwhile on another.
demo: drivers
	set -o pipefail; $(PORT) generate -o out/demo.mp4 2>&1 | \
	    { OMP_NUM_THREADS=1 $(PORT) dump-goldens --frames 5 && $(PORT) verify && cat; }

# Users without a GPU have the system's lavapipe, so where another stood in for it, its kernels are tested again.
test: drivers browser
	OMP_NUM_THREADS=1 $(DRIVER) run $(PYTEST) -m "not slow"
	if $(DRIVER) overrides; then OMP_NUM_THREADS=1 $(PYTEST) -m "kernels and portable" -k "not (test_scan or test_int8)"; fi

# With what does not fit in CI's time.
test-all: drivers browser
	OMP_NUM_THREADS=1 $(DRIVER) run $(PYTEST)
	if $(DRIVER) overrides; then OMP_NUM_THREADS=1 $(PYTEST) -m "kernels and portable"; fi

# Too slow for CI: compiles and verifies every example model at both precisions, and tries the ops on more seeds.
MODELS ?= dinov2 resnet50 gpt2 whisper sana_wm wan wan_vae cosmos mamba2
models: drivers
	set -e; for model in $(MODELS); do for precision in f32 f16; do \
	    $(PORT) compile examples/models.py:$$model --precision $$precision -o out/models/$$model; done; done
	WORLDPORT_SEEDS=8 $(DRIVER) run $(PYTEST) tests/compiler/test_ops.py

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

wheel-test: drivers
	$(DRIVER) run scripts/test-wheel.sh $(BIN)/python $(LOCK)

install: $(INSTALLED)

drivers: $(INSTALLED)
	$(DRIVER) install

browser:
	scripts/browser.sh install

$(INSTALLED): pyproject.toml $(LOCK)
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --no-compile --constraint $(LOCK) --editable ".[dev]"
	touch $@

lock:
	scripts/lock.sh $(PYTHON) $(LOCK)
