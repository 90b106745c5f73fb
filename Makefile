PYTHON ?= python3
BIN := .venv/bin
# CuPy comes in one build for each major version of CUDA. The driver says which it supports, and CUDA 13 cannot compile
# for a GPU before sm_75. A CuPy that .venv already has is kept, since two builds overwrite each other's files.
DRIVER := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: \([0-9]*\).*/\1/p' | head -n 1)
OLD_GPU := $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | grep -E '^([1-6]\.|7\.[0-4])')
CUDA := $(if $(filter-out 10 11,$(DRIVER)),$(if $(or $(filter 12,$(DRIVER)),$(OLD_GPU)),12,13))
COMMA := ,
CUPY := $(if $(wildcard .venv/lib/*/site-packages/cupy),,$(if $(CUDA),$(COMMA)cuda$(CUDA)))
# Stored outputs are those of the simulator and the `rustc` compiler, with no progress bars.
STORED := PATH="$(CURDIR)/$(BIN):$$PATH" RUSTKERNEL_DEVICE=sim RUSTKERNEL_COMPILER=rustc RUSTKERNEL_ARCH=sm_90 \
	TQDM_DISABLE=1 HF_HUB_DISABLE_PROGRESS_BARS=1 HF_HUB_VERBOSITY=error

# From 2.11 on, PyPI's PyTorch brings CUDA 13's headers, which break a CuPy for CUDA 12.
IS_CUDA_12 = $(wildcard .venv/lib/*/site-packages/cupy_cuda12x-*)$(findstring 12,$(CUPY))
PYTEST := $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile
# These tests start browsers, Jupyter kernels or clusters, install packages, or run whole notebooks.
LENGTHY := notebooks toolchain test_docs.py apps/test_puzzles.py magics/test_browser.py magics/test_editing.py measure/test_cluster.py
# These mostly compile source that fails, which no cache can speed up.
LENGTHY += compilers/test_advice.py compilers/test_tile_advice.py compilers/test_backend_failures.py
LOCKED := --constraint requirements.lock

.PHONY: lab setup check test test-full lint lint-python lock api notebooks bench gpu-pack

# cuTile-rs takes minutes to build, and nothing but a tile cell need wait for it.
lab: .venv/installed
	$(BIN)/rustkernel setup simt
	nice $(BIN)/rustkernel setup > .venv/setup.log 2>&1 &
	$(BIN)/rustkernel lab $(LAB_FLAGS)

setup: .venv/installed
	$(BIN)/rustkernel setup

# It keeps the modules that it compiles, so that the next run need not compile them again.
check: setup lint-python
	RUSTKERNEL_CACHE="$(CURDIR)/.venv/check-cache" $(PYTEST) -x -m "not (slow or oxide or gpu)" $(LENGTHY:%=--ignore=tests/%)

test: setup lint
	$(PYTEST) -m "not slow"
	$(STORED) $(PYTEST) --nbval --nbval-current-env --nbval-sanitize-with notebooks/sanitise.cfg notebooks

test-full: test
	$(BIN)/pytest -q -m slow

lint: lint-python
	$(BIN)/python scripts/lint_crates.py

lint-python: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

lock: .venv/tools
	$(BIN)/python scripts/lock.py $(LOCK_FLAGS)

api: .venv/tools
	$(BIN)/python scripts/api_reference.py

notebooks: setup .venv/tools
	$(STORED) $(BIN)/python scripts/store_notebooks.py $(NOTEBOOKS)

bench: setup .venv/tools
	$(BIN)/pip install -q $(LOCKED) --group bench
	$(BIN)/python benchmarks/host.py
	$(BIN)/python benchmarks/host_tiles.py
	$(BIN)/python benchmarks/debugger.py
	$(BIN)/python benchmarks/completion.py
	$(BIN)/python benchmarks/safety.py
	$(BIN)/python benchmarks/estimate_report.py
	$(BIN)/python benchmarks/untuned.py
	$(BIN)/python benchmarks/gallery.py
	$(BIN)/python benchmarks/attention.py
	$(BIN)/python benchmarks/launches.py
	$(BIN)/python benchmarks/lab.py
	$(BIN)/python benchmarks/remote.py
	$(BIN)/python benchmarks/decoding.py

gpu-pack: setup .venv/tools
	$(BIN)/python scripts/gpu_pack.py $(PACK_FLAGS)

.venv/installed: pyproject.toml requirements.lock magics/labextension/static/remoteEntry.js
	@test "$$(uname)" = Linux || { echo "rustkernel needs Linux. Use WSL 2 or a hosted notebook such as Colab."; exit 1; }
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q "pip>=25.1"
	$(BIN)/pip install -q $(LOCKED) -e ".[lab,tile,models,cluster$(CUPY)]"
	touch $@

# A step of its own: PyTorch is large, and its pins of CUDA's libraries cannot be resolved together with CuPy's.
.venv/tools: .venv/installed
	$(BIN)/pip install -q --group dev $(if $(IS_CUDA_12),"torch<2.11",$(LOCKED))
	touch $@
