PYTHON ?= python3
BIN := .venv/bin
# CuPy comes in one build for each major version of CUDA, and the driver says which it supports.
DRIVER := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: \([0-9]*\).*/\1/p' | head -n 1)
COMMA := ,
CUPY := $(if $(filter 12,$(DRIVER)),$(COMMA)cuda12,$(if $(filter-out 10 11,$(DRIVER)),$(COMMA)cuda13))
NBVAL := TQDM_DISABLE=1 RUSTKERNEL_DEVICE=sim RUSTKERNEL_COMPILER=rustc $(BIN)/pytest -q --nbval --nbval-current-env \
	--nbval-sanitize-with notebooks/sanitise.cfg notebooks

.PHONY: lab setup test test-full lint bench gpu-pack

# cuTile-rs takes minutes to build, and nothing but a tile cell need wait for it.
lab: .venv/installed
	$(BIN)/rustkernel setup simt
	nice $(BIN)/rustkernel setup > .venv/setup.log 2>&1 &
	$(BIN)/jupyter lab $(if $(filter 0,$(shell id -u)),--allow-root) $(LAB_FLAGS) notebooks/01-first-kernel.ipynb

setup: .venv/installed
	$(BIN)/rustkernel setup

test: setup lint
	$(BIN)/pytest -q -m "not slow"
	$(NBVAL)

test-full: test
	$(BIN)/pytest -q -m slow

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python scripts/lint_crates.py

bench: setup
	$(BIN)/pip install -q --group bench
	$(BIN)/python benchmarks/host.py
	$(BIN)/python benchmarks/host_tiles.py
	$(BIN)/python benchmarks/safety.py
	$(BIN)/python benchmarks/gallery.py
	$(BIN)/python benchmarks/launches.py
	$(BIN)/python benchmarks/lab.py

gpu-pack: setup
	$(BIN)/python scripts/gpu_pack.py $(PACK_FLAGS)

.venv/installed: pyproject.toml
	@test "$$(uname)" = Linux || { echo "rustkernel needs Linux. Use WSL 2 or a hosted notebook such as Colab."; exit 1; }
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q "pip>=25.1"
	$(BIN)/pip install -q -e ".[lab,tile$(CUPY)]" --group dev
	touch $@
