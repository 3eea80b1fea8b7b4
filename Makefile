# Every target sets up what it needs in .venv.
PYTHON ?= python3
RELAY_PYTHON ?= python3.10
CLANG ?= clang-16
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -n auto --dist worksteal

.PHONY: demo test test-all test-rest test-models test-minimum test-relay lint bench tutorials gpu-kit runtime

demo: $(VENV)/.demo
	$(BIN)/topi-ext demo

test: $(VENV)/.test
	$(PYTEST) tests/unit tests/conformance -m "not slow"

# Everything: every combination, every model, and the oldest versions that we declare.
test-all: $(VENV)/.lint $(VENV)/.engines $(VENV)/.exporters test-minimum test-relay
	$(PYTEST) --exhaustive

# What CI adds to `make test`: all else, but of the long tests only this commit's share.
test-rest: $(VENV)/.lint $(VENV)/.test $(VENV)/.engines $(VENV)/.exporters
	$(PYTEST) --sample tests/unit tests/conformance -m slow
	$(PYTEST) --sample tests/engines tests/models tests/native tests/docs

test-models: $(VENV)/.exporters
	$(PYTEST) tests/models/test_exports.py

# In an environment of its own, with each `>=` of pyproject.toml read as `==`.
test-minimum:
	$(PYTHON) -m venv $(VENV)-minimum
	grep -oE '"[a-z][a-z0-9-]*>=[^",]+' pyproject.toml | tr -d '"' | sed 's/>=/==/' | grep -v '^apache-tvm=\|^setuptools' > $(VENV)-minimum/pins.txt
	$(VENV)-minimum/bin/python -m pip install --quiet --no-compile -c $(VENV)-minimum/pins.txt --editable ".[test,torch]"
	$(VENV)-minimum/bin/python -m pytest -n auto --dist worksteal -m "not slow" tests/unit tests/engines/test_torch.py tests/engines/test_relax_torch.py tests/models/test_compile_detector.py

# hhb-tvm is a chip vendor's build of TVM 0.16, the one wheel on offer with Relay. It is for tests only.
test-relay: $(VENV)/.test $(VENV)-relay/.ready
	TOPI_EXT_PYTHON=$(abspath $(BIN))/python $(VENV)-relay/bin/python -m pytest -n auto tests/relay

$(VENV)-relay/.ready:
	$(RELAY_PYTHON) -m venv $(VENV)-relay
	$(VENV)-relay/bin/python -m pip install --quiet --no-compile hhb-tvm==3.2.3 "numpy<2" tqdm tflite pytest pytest-xdist
	$(VENV)-relay/bin/python -m pip install --quiet --no-compile --no-deps --editable .
	touch $@

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.engines
	$(BIN)/topi-ext bench

gpu-kit: $(VENV)/.test
	$(BIN)/python benchmarks/gpu_kit/pack.py dist/gpu-kit.tar.xz

# After a change to the C runtime. The package ships its LLVM IR, so that users need no C compiler.
runtime: $(VENV)/.test
	$(BIN)/python tools/compile_runtime.py $(CLANG)

# Runs the notebooks and stores their outputs. These hold timings, so use an idle machine.
tutorials: $(VENV)/.tutorials
	$(BIN)/jupyter execute --inplace tutorials/*.ipynb

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# A stamp for each extra in pyproject.toml.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[$*]"
	touch $@

# These two come without their dependencies, one of which sends telemetry.
$(VENV)/.engines: $(VENV)/.tutorials
	$(BIN)/python -m pip install --quiet --no-compile --no-deps openvino ncnn "opencv-python-headless<5"
	touch $@

# Without its dependencies, which bring a second OpenCV. It only makes test files.
$(VENV)/.exporters: $(VENV)/.models
	$(BIN)/python -m pip install --quiet --no-compile --no-deps ultralytics
	touch $@

.SECONDARY:
