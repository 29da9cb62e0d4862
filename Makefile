PYTHON ?= python3
BIN := .venv/bin
TILELANG := .venv/tilelang
INSTALL := $(BIN)/pip install --disable-pip-version-check --editable
# Tests that fill a GPU's memory must have it to themselves.
PARALLEL ?= $(if $(wildcard /dev/nvidia0),,--numprocesses 2 --dist loadfile)

.PHONY: demo test test-extras test-tilelang lint format docs setup

# Exit code 1 of `optimize` says that no gain stood out from the noise, as on a busy machine.
demo: setup
	$(BIN)/kernelproof demo
	$(BIN)/kernelproof optimize reference_models/kernelproof_models/demo_model.py --whole-model \
		-o "$$(mktemp -d)" --max-variants 0 --no-compare-compile || test $$? = 1

# For example: make test ARGS="tests/service -x"
test: setup .venv/.installed-dev
	$(BIN)/pytest $(PARALLEL) -m "not extra" $(ARGS)

# The long tests, and those of the optional packages. This installs them; Mojo and CuTe DSL have
# licences of their own.
test-extras: setup .venv/.installed-extras
	$(BIN)/pytest $(PARALLEL) -m extra $(ARGS)

test-tilelang: setup $(TILELANG)/.installed
	$(TILELANG)/bin/python -m pytest tests/sandbox/languages/tilelang $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.installed-dev
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .

docs: .venv/.installed
	$(BIN)/python docs/generate.py

# NVIDIA's compiler wheels are installed only where no CUDA toolkit is found.
setup: .venv/.installed
	@$(BIN)/python -m kernelproof_sandbox.build.install_compiler

.venv/.installed: pyproject.toml
	@test -x $(BIN)/python || $(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) \
		else "kernelproof needs Python 3.11 or newer. Name one: make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(INSTALL) '.[dev]'
	touch $@

.venv/.installed-extras: .venv/.installed-dev
	$(INSTALL) '.[cute,cutlass,helion,mojo,ray,trl,tvm]'
	touch $@

# TileLang and TVM cannot share an environment, so TileLang gets one that lies over the main one.
$(TILELANG)/.installed: .venv/.installed-dev
	$(BIN)/python -m venv --without-pip $(TILELANG)
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
		> "$$(echo $(TILELANG)/lib/python*/site-packages)/main.pth"
	$(TILELANG)/bin/python -m pip install --disable-pip-version-check --no-warn-conflicts \
		--editable '.[tilelang]'
	touch $@
