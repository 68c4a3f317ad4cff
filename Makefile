# `make demo` and `make test` do all their own set-up.

# The system's Python comes first: the Slurm lab's users cannot run one that is kept in a home folder.
USABLE := import ensurepip, sys; assert sys.version_info >= (3, 10); print(sys.executable)
PYTHON ?= $(shell /usr/bin/python3 -c '$(USABLE)' 2>/dev/null || python3 -c '$(USABLE)' 2>/dev/null)
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

# Python and torch, beside those of the virtual environment.
SECOND_TORCH := 3.13-2.9.1
OTHER_TORCHES := 3.10-2.8.0 3.14-2.10.0 3.12-2.13.0 3.12-2.9.1+cuda 3.11-2.14.1+cuda

.PHONY: demo test lint hangs stalls torch-matrix simulate images benchmarks system-packages

demo: $(VENV)/.demo
	"$(BIN)/stacktree" demo

test: system-packages lint
	tests/install-cuda-gdb
	tests/install-torch $(SECOND_TORCH)
	TORCH_BUILDS=$(SECOND_TORCH) "$(BIN)/pytest" -n 2 --dist loadgroup

lint: $(VENV)/.dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

# The memory reads on every Python and torch, and on the NCCL objects of the CUDA wheels. It takes 20 GB of disk.
torch-matrix: $(VENV)/.dev
	tests/install-torch $(SECOND_TORCH) $(OTHER_TORCHES)
	"$(BIN)/pytest" tests/agent/memory

# Every job in tests/corpus, live.
hangs: $(VENV)/.dev
	"$(BIN)/pip" install --quiet --group frameworks
	"$(BIN)/python" -m tests.corpus.score

# Every job in tests/watch/stalls, live under `stacktree run --stall`.
stalls: $(VENV)/.dev
	"$(BIN)/python" -m tests.watch.stalls

# A simulated job that is too large for `make test`.
simulate: $(VENV)/.dev
	"$(BIN)/python" -m tests.simulator two 117 --ranks 16384

# The pictures in docs/images. With RECORD=1 their jobs first run again on the Slurm lab, which needs root.
images: system-packages $(VENV)/.dev
	"$(BIN)/python" -m tests.render.images $(if $(RECORD),--record)

benchmarks: system-packages $(VENV)/.dev
	"$(BIN)/python" -m benchmarks

system-packages:
	tests/install-system-packages

$(VENV)/.pip:
	$(if $(PYTHON),,$(error No Python 3.10+ with venv. Install python3-venv, or give one: make PYTHON=/path/to/python))
	"$(PYTHON)" -m venv "$(VENV)"
	"$(BIN)/python" -m pip install --quiet 'pip>=25.1'
	touch $@

$(VENV)/.demo: pyproject.toml $(VENV)/.pip
	"$(BIN)/pip" install --quiet --editable '.[demo]'
	touch $@

$(VENV)/.dev: pyproject.toml $(VENV)/.pip
	"$(BIN)/pip" install --quiet --editable '.[demo]' --group dev
	touch $@
