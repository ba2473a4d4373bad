# The C and C++ library; see docs/cpp.md.
CPP_PREFIX ?= build/cpp-dependencies
CPP_FORMAT ?= build/cpp-format/bin/clang-format
CPP_JOBS ?= 2
# Whether the tests compile the CUDA back end too.
CPP_CUDA ?= $(if $(shell command -v nvcc),ON,OFF)
CONDA ?= $(firstword $(foreach name,micromamba mamba conda,$(shell command -v $(name))))

CPP_FILES = $(shell find cpp examples kernels tests -name '*.c' -o -name '*.h' -o -name '*.cpp' -o -name '*.hpp')
CPP_ONNXRUNTIME := build/cpp-onnxruntime/libonnxruntime.so
CPP_CONFIGURE = cmake -S cpp --log-level=WARNING -DCMAKE_PREFIX_PATH="$(abspath $(CPP_PREFIX))" \
	-DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0 -DTALKPORT_TESTS=ON -DCMAKE_RULE_MESSAGES=OFF
CPP_BUILD = MAKEFLAGS=--no-print-directory cmake --build
CPP_CHECKS := -O0 -g1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all \
	-D_GLIBCXX_ASSERTIONS
CPP_CLANG ?= clang
CPP_CONFIGURE_TESTED = $(CPP_CONFIGURE) -B build/cpp-tested -DCMAKE_BUILD_TYPE=None \
	-DCMAKE_CXX_FLAGS='-O2 -Werror' -DONNXRUNTIME_LIBRARY="$(abspath $(CPP_ONNXRUNTIME))"
# Sanitized, the kernels take four times as long to compile at -O2.
CPP_CONFIGURE_SANITIZED = $(CPP_CONFIGURE) -B build/cpp-sanitized -DCMAKE_BUILD_TYPE=None \
	-DTALKPORT_CUDA=$(CPP_CUDA) -DTALKPORT_KERNELS_OPTIMIZATION=-Og \
	-DCMAKE_C_FLAGS='-Werror -fsanitize=address,undefined' -DCMAKE_CXX_FLAGS='-Werror $(CPP_CHECKS)'

# $(call conda_create,FOLDER,PACKAGES,VARIABLE THAT NAMES YOUR OWN)
conda_create = $(or $(CONDA),$(error Install micromamba, or set $(3) as docs/cpp.md says)) \
	create --yes --quiet --prefix "$(abspath $(1))" --override-channels --channel conda-forge $(2)

.PHONY: cpp-onnxruntime cpp cpp-tests cpp-sanitized cpp-threads test-cpp lint-cpp format-cpp benchmark-cpp

cpp-onnxruntime: $(RUNNABLE)
	mkdir -p $(dir $(CPP_ONNXRUNTIME))
	ln -sf "$(CURDIR)"/.venv/lib/python*/site-packages/onnxruntime/capi/libonnxruntime.so.* $(CPP_ONNXRUNTIME).1
	ln -sf $(notdir $(CPP_ONNXRUNTIME)).1 $(CPP_ONNXRUNTIME)

# It needs no Python.
cpp: | $(CPP_PREFIX)
	$(CPP_CONFIGURE) -B build/cpp -DCMAKE_BUILD_TYPE=Release -DTALKPORT_TESTS=OFF
	$(CPP_BUILD) build/cpp --parallel $(CPP_JOBS)

# This links the ONNX Runtime of the Python environment, so that both give the same speech.
# The static library is made of the same objects, and is installed beside the shared one.
cpp-tests: cpp-onnxruntime | $(CPP_PREFIX)
	$(CPP_CONFIGURE_TESTED) -DBUILD_SHARED_LIBS=OFF
	$(CPP_BUILD) build/cpp-tested --parallel $(CPP_JOBS) --target talkport-speak
	rm -rf build/cpp-tested/static
	cmake --install build/cpp-tested --prefix build/cpp-tested/static >/dev/null
	$(CPP_CONFIGURE_TESTED) -DBUILD_SHARED_LIBS=ON
	$(CPP_BUILD) build/cpp-tested --parallel $(CPP_JOBS) --target talkport-speak talkport-probe talkport-bench

# With Clang and its thread sanitizer.
cpp-threads: | $(CPP_PREFIX)
	$(CPP_CONFIGURE) -B build/cpp-threads -DCMAKE_BUILD_TYPE=None -DTALKPORT_KERNELS_OPTIMIZATION=-O1 \
		-DCMAKE_C_COMPILER=$(CPP_CLANG) -DCMAKE_CXX_COMPILER=$(subst clang,clang++,$(CPP_CLANG)) \
		-DCMAKE_CXX_FLAGS='-Werror -O0 -g1 -fsanitize=thread'
	$(CPP_BUILD) build/cpp-threads --parallel $(CPP_JOBS) --target talkport-streams

# This links the ONNX Runtime under CPP_PREFIX, which is the oldest that talkport supports.
# First it keeps a probe that is linked to Python's, to compare with Python to the bit.
cpp-sanitized: cpp-onnxruntime | $(CPP_PREFIX)
	$(CPP_CONFIGURE_SANITIZED) -DONNXRUNTIME_LIBRARY="$(abspath $(CPP_ONNXRUNTIME))"
	$(CPP_BUILD) build/cpp-sanitized --parallel $(CPP_JOBS) --target talkport-probe
	mkdir -p build/cpp-sanitized/as-python/tests
	mv build/cpp-sanitized/tests/talkport-probe build/cpp-sanitized/as-python/tests
	$(CPP_CONFIGURE_SANITIZED) -UONNXRUNTIME_LIBRARY
	$(CPP_BUILD) build/cpp-sanitized --parallel $(CPP_JOBS) --target talkport-probe talkport-misuse talkport-streams

test-cpp: $(INSTALLED) $(OTHERS_INSTALLED) kernels cuda-stubs | $(CPP_PREFIX)
	$(MAKE) --no-print-directory --jobs=$(CPP_JOBS) lint-cpp cpp-tests cpp-sanitized cpp-threads
	TALKPORT_CUDA=$(CPP_CUDA) $(BIN)/pytest -m cpp tests/cpp

lint-cpp: | $(CPP_FORMAT)
	@$(CPP_FORMAT) --style=file:cpp/.clang-format --dry-run --Werror $(CPP_FILES)

format-cpp: | $(CPP_FORMAT)
	@$(CPP_FORMAT) --style=file:cpp/.clang-format -i $(CPP_FILES)

benchmark-cpp: cpp-tests kernels
	$(BIN)/python -m benchmarks.versus_cpp "$(or $(BUNDLE),$(error Name a CPU bundle with BUNDLE=FOLDER))"

build/cpp-dependencies:
	$(call conda_create,$@,'onnxruntime-cpp=1.24.2=*cpu' pcre2 libutf8proc nlohmann_json soxr libmd,CPP_PREFIX)

# Enough of it to compile the CUDA back end.
build/cuda-toolkit:
	$(call conda_create,$@,cuda-nvcc-tools cuda-cudart-dev cuda-crt-dev_linux-64,CUDAToolkit_ROOT)

build/cpp-format/bin/clang-format:
	$(call conda_create,build/cpp-format,clang-format=22,CPP_FORMAT)
