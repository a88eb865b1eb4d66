PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
NATIVE := tf2torch/native
# The extension is compiled at install time, so a change to these needs a new install.
BUILD_INPUTS := pyproject.toml constraints.txt CMakeLists.txt $(wildcard $(NATIVE)/*/*.cc $(NATIVE)/*/*.h)

.PHONY: demo check test lint bench torch-versions fuzz fuzz-parser fuzz-runs fuzz-streams fuzz-index fuzz-arrays fuzz-images tsan packages image lint-packaging

demo: $(VENV)/.demo
	$(BIN)/python examples/train.py

# These start few processes, and need neither TensorFlow nor a trainer.
QUICK := $(patsubst %,tests/%,discovery loader order released schema test_layout.py dataset/test_dataset.py \
	formats/test_index.py writer/test_records.py) $(patsubst %,tests/shaping/test_%.py,mix records windows)

check: lint
	$(BIN)/python -m pytest -q -n 2 $(QUICK)

# Many tests start a Python of their own, which should not have to compile its imports again.
check test: export PYTHONDONTWRITEBYTECODE =
test: lint
	$(BIN)/python -m pytest -q -n 2 --dist worksteal $(TESTS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks.compare --rounds 5 --chart docs/speed.svg
	$(BIN)/python -m benchmarks.details

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: $(BUILD_INPUTS) | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: $(BUILD_INPUTS) | $(BIN)/python
	$(INSTALL) --no-compile --editable '.[dev]'
	touch $@ $(VENV)/.demo

# What leans on torch's insides, on the oldest torch that is supported and on the newest there is.
# UV_TORCH_BACKEND=cpu takes the small CPU builds.
TORCH_ENVS ?= build/torch
OLDEST_TORCH := $(shell sed -n 's/.*"torch>=\(.*\)",/\1/p' pyproject.toml)
TORCH_TESTS := tests/engine/test_stock_dataloader.py tests/ranks/test_launchers.py tests/compat/test_batches.py
UV := $(TORCH_ENVS)/uv/bin/uv

torch-versions: torch-version-oldest torch-version-newest

$(UV):
	$(PYTHON) -m venv $(TORCH_ENVS)/uv
	$(TORCH_ENVS)/uv/bin/pip install --quiet uv

torch-version-%: $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) $(TORCH_ENVS)/$*
	$(UV) pip install --quiet --python $(TORCH_ENVS)/$* --upgrade-package torch --editable '.[image]' \
		'torch$(if $(filter oldest,$*),==$(OLDEST_TORCH))' hypothesis pytest pytest-timeout torch_geometric torchdata
	$(TORCH_ENVS)/$*/bin/python -c 'import torch; print("torch", torch.__version__)'
	$(TORCH_ENVS)/$*/bin/python -m pytest -q $(TORCH_TESTS)

# The CUDA build of torch on a stand-in runtime: no GPU, but a 6 GB environment of its own.
CUDA_VENV ?= .venv-cuda
STAND_IN := $(abspath build/fake_cuda)

.PHONY: test-cuda test-gpu

test-cuda: $(CUDA_VENV)/.ready
	sh tests/fake_cuda/build_runtime.sh $(CUDA_VENV)/bin/python $(STAND_IN)
	: > $(STAND_IN)/log
	LD_PRELOAD=$(STAND_IN)/libcuda.so.1 LD_LIBRARY_PATH=$(STAND_IN) FAKE_CUDA_LOG=$(STAND_IN)/log \
		$(CUDA_VENV)/bin/python -m pytest -q -m cuda $(TESTS)

$(CUDA_VENV)/.ready: $(BUILD_INPUTS) tests/cuda/requirements.txt
	$(PYTHON) -m venv $(CUDA_VENV)
	$(CUDA_VENV)/bin/python -m pip install --quiet --requirement tests/cuda/requirements.txt \
		--editable '.[tensorflow]'
	touch $@

# A real GPU. This downloads nothing, and installs the checkout into PYTHON's own environment.
test-gpu:
	$(PYTHON) -m pip install --quiet --no-index --no-build-isolation --no-deps --editable .
	$(PYTHON) -u -m benchmarks.gpu; benchmark=$$?; $(PYTHON) -m pytest -q -m cuda $(TESTS) && exit $$benchmark

# Fuzzing and sanitizers need clang and its runtime libraries.
FUZZ_SECONDS ?= 600
FUZZ := build/fuzz
CLANG := clang++ -std=c++17 -O1 -g -pthread -I$(NATIVE) \
	$(filter-out $(NATIVE)/binding/% $(NATIVE)/image/%,$(wildcard $(NATIVE)/*/*.cc))
CHECKS := address,undefined -fno-sanitize-recover=all -DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
LIMITS := -max_total_time=$(FUZZ_SECONDS) -timeout=20 -artifact_prefix=$(FUZZ)/

fuzz: fuzz-parser fuzz-runs fuzz-streams fuzz-index fuzz-arrays fuzz-images

$(FUZZ)/parser: tests/fuzz/seeds.py $(VENV)/.dev
	$(BIN)/python -m tests.fuzz.seeds $(FUZZ)

fuzz-parser: $(FUZZ)/parser
	$(CLANG) -fsanitize=fuzzer,$(CHECKS) tests/fuzz/parser.cc -o $(FUZZ)/fuzz-parser
	$(FUZZ)/fuzz-parser $(LIMITS) $(FUZZ)/parser

fuzz-runs:
	mkdir -p $(FUZZ)
	$(CLANG) -fsanitize=fuzzer,$(CHECKS) tests/fuzz/runs.cc -o $(FUZZ)/fuzz-runs
	$(FUZZ)/fuzz-runs $(LIMITS) -max_len=200

# This one needs zlib's headers, to compare with.
fuzz-streams: $(FUZZ)/parser
	$(CLANG) -fsanitize=fuzzer,$(CHECKS) tests/fuzz/streams.cc -lz -o $(FUZZ)/fuzz-streams
	$(FUZZ)/fuzz-streams $(LIMITS) -max_len=4096 $(FUZZ)/index

# These two go through the bindings, so they need instrumented modules.
ATHERIS = FUZZED_MODULES=$(FUZZ)/core/$(NATIVE) ASAN_OPTIONS=detect_leaks=0 \
	LD_PRELOAD=$$($(BIN)/python -c 'import atheris; print(atheris.path())')/asan_with_fuzzer.so \
	$(BIN)/python -m

$(FUZZ)/.core: $(VENV)/.dev
	$(INSTALL) atheris
	CXX=clang++ CXXFLAGS='-g -fsanitize=fuzzer-no-link,$(CHECKS) -fno-sanitize=vptr,function' \
		$(INSTALL) --no-deps --upgrade --target $(FUZZ)/core -Cbuild-dir=$(FUZZ)/cmake .
	touch $@

fuzz-index: $(FUZZ)/parser $(FUZZ)/.core
	$(ATHERIS) tests.fuzz.index $(LIMITS) $(FUZZ)/index

fuzz-arrays: $(FUZZ)/.core
	$(ATHERIS) tests.fuzz.arrays $(LIMITS) -max_len=200

# This one needs libjpeg-turbo's headers too.
fuzz-images: $(VENV)/.dev
	$(BIN)/python -m tests.fuzz.image_seeds $(FUZZ)/images
	$(CLANG) -I$(NATIVE)/image $(filter-out %_module.cc,$(wildcard $(NATIVE)/image/*.cc)) \
		-fsanitize=fuzzer,$(CHECKS) tests/fuzz/images.cc -ljpeg -o $(FUZZ)/fuzz-images
	$(FUZZ)/fuzz-images $(LIMITS) $(FUZZ)/images

tsan:
	mkdir -p $(FUZZ)
	$(CLANG) -fsanitize=thread tests/fuzz/threads.cc -lz -o $(FUZZ)/threads
	TSAN_OPTIONS=halt_on_error=1 $(FUZZ)/threads

# Builds an sdist and a wheel, and runs the demo from each, and from git, in a clean environment.
packages:
	PYTHON=$(PYTHON) bash .ci/packages

# Builds the image without a Docker engine, and runs its default command.
BASE ?= docker.io/library/debian:bookworm-slim
BUILDAH := buildah --storage-driver vfs
image:
	$(BUILDAH) build --isolation chroot --build-arg BASE=$(BASE) $(BUILD_FLAGS) --tag tf2torch .
	container=$$($(BUILDAH) from --pull-never localhost/tf2torch) && \
		$(BUILDAH) run --isolation chroot $$container -- python /opt/tf2torch/examples/train.py; \
		status=$$?; $(BUILDAH) rm $$container; exit $$status

lint-packaging:
	hadolint Dockerfile
	actionlint
