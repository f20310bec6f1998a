# Each target does all of its own set-up: system packages, .venv and the build.
PYTHON ?= python3
PYTEST_ARGS ?= -n 2 --dist loadfile --durations 15

export PYTHON
export PATH := $(CURDIR)/.venv/bin:$(PATH)

SOURCES := meson.build meson_options.txt pyproject.toml $(shell find capi fortran packaging pyruntime -not -path '*/__pycache__*')
C_FILES := $(shell find capi tests examples benchmarks -type f \( -name '*.[ch]' -o -name '*.[ch]pp' \))

.PHONY: demo test test-slow bench lint lint-only install clean

demo: install
	.venv/bin/python examples/lorenz96/demo.py

test: install
	@tools/ensure-packages c++ git strace cmake pkg-config flang blas mpi
	@tools/ensure-ifx
	.venv/bin/python -m pytest $(PYTEST_ARGS)

test-slow: install
	@tools/ensure-packages c++ git strace arm cmake pkg-config flang blas mpi system-python
	@tools/ensure-ifx
	.venv/bin/python -m pytest -m slow $(PYTEST_ARGS)

bench: install
	@tools/ensure-packages c++ mpi
	@# Without its telemetry package. Where there is no wheel, the benchmark runs without it.
	-.venv/bin/pip install --quiet --no-deps openvino
	.venv/bin/python benchmarks/run.py $(BENCH_ARGS)

lint: .venv/requirements.stamp lint-only

lint-only:
	env ruff check
	env ruff format --check
	env mypy
	env fortitude check
	@env clang-format --dry-run --Werror $(C_FILES)

install: .venv/ferrule.stamp
	@tools/ensure-packages fortran

.venv/requirements.stamp: requirements-dev.txt
	@tools/ensure-packages c python
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --requirement requirements-dev.txt
	@touch $@

.venv/ferrule.stamp: .venv/requirements.stamp $(SOURCES)
	.venv/bin/pip install --quiet --no-build-isolation --no-deps --force-reinstall \
	  --config-settings=build-dir=build/wheel --config-settings=setup-args=-Dwerror=true .
	@touch $@

clean:
	rm -rf build dist .venv
