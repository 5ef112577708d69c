# Every target sets up what it needs. docs/install.md describes the variables.
PYTHON ?= python3
LLVM_PREFIX ?= /usr/lib/llvm-22
WERROR ?= ON

VENV := $(CURDIR)/.venv
export LLVM_PREFIX PYTHON
export MLIR_DIR := $(LLVM_PREFIX)/lib/cmake/mlir
export PATH := $(VENV)/bin:$(PATH)

CXX_SOURCES = $(shell find include lib test tools -name '*.cpp' -o -name '*.h')
PASS_DOCS = $(LLVM_PREFIX)/bin/mlir-tblgen -gen-pass-doc -I $(LLVM_PREFIX)/include \
	include/TosaRescale/Passes.td | cat docs/passes.md.in -

.NOTPARALLEL:
.PHONY: demo test bench wheel build lint format docs system clean

demo: build
	.venv/bin/python examples/digits.py

test: build lint
	tools/setup.sh browser
	.venv/bin/lit --succinct --verbose test
	.venv/bin/pytest --numprocesses=auto --dist=worksteal

bench: build
	.venv/bin/python -m benchmarks
	.venv/bin/python -m benchmarks stock

wheel: .venv/installed
	rm -rf build/unrepaired
	.venv/bin/pip wheel --no-deps --wheel-dir build/unrepaired --config-settings build-dir=build/wheel .
	.venv/bin/auditwheel repair --strip --wheel-dir dist build/unrepaired/*.whl

# The binaries go next to the Python sources, which .venv imports in place.
build: .venv/installed
	.venv/bin/cmake -S . -B build -G Ninja --log-level=WARNING \
		-DMLIR_DIR="$(MLIR_DIR)" -DPython_EXECUTABLE="$(VENV)/bin/python" \
		-DCMAKE_COMPILE_WARNING_AS_ERROR=$(WERROR)
	.venv/bin/cmake --build build
	.venv/bin/cmake --install build --component python --prefix "$(CURDIR)/python"

lint: .venv/installed
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	@.venv/bin/clang-format --dry-run --Werror $(CXX_SOURCES)
	@$(PASS_DOCS) | diff -u docs/passes.md - || { echo 'Run: make docs'; exit 1; }

format: .venv/installed
	.venv/bin/ruff check --fix-only
	.venv/bin/ruff format
	@.venv/bin/clang-format -i $(CXX_SOURCES)

docs: system
	$(PASS_DOCS) > docs/passes.md

system:
	@tools/setup.sh build

# torch goes first and pinned, so that a CPU build that pip knows of is kept.
.venv/installed: pyproject.toml | system
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --disable-pip-version-check torch==2.13.0
	.venv/bin/pip install --quiet --disable-pip-version-check \
		--config-settings wheel.cmake=false --editable '.[torch,vela,onnx,iree,dev]'
	touch $@

clean:
	rm -rf build dist python/tosa_rescale/bin python/tosa_rescale/_native.*.so
