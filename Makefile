# Every target makes what it needs: the virtual environment and, without a GPU, a Vulkan driver for the CPU.
PYTHON ?= python3
VENV ?= .venv
JOBS ?= 2
BIN := $(VENV)/bin
LOCK := requirements-dev.lock
INSTALLED := $(VENV)/installed
DRIVER := PYTHON=$(BIN)/python scripts/driver.sh
PORT := $(DRIVER) run $(BIN)/python -m port

.PHONY: demo test lint wheel-test drivers browser lock
.NOTPARALLEL:

demo: drivers
	$(PORT) dump-goldens
	$(PORT) verify
	$(PORT) synth --preset tiny -o out/upstream
	$(PORT) convert out/upstream -o out/ported
	$(PORT) generate --checkpoint out/ported --camera golden/upstream/cases/basic --max-area 4200 --frames 29 -o out/demo.mp4

# Users without a GPU have the system's lavapipe, so where another stood in for it, its kernels are tested again.
test: drivers browser
	OMP_NUM_THREADS=1 $(DRIVER) run $(BIN)/python -m pytest -n $(JOBS)
	if $(DRIVER) overrides; then OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n $(JOBS) -m "kernels and portable"; fi

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

wheel-test: drivers
	$(DRIVER) run scripts/test-wheel.sh $(BIN)/python $(LOCK)

drivers: $(INSTALLED)
	$(DRIVER) install

browser:
	scripts/browser.sh install

$(INSTALLED): pyproject.toml $(LOCK)
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint $(LOCK) --editable ".[dev]"
	touch $@

lock:
	scripts/lock.sh $(PYTHON) $(LOCK)
