# Every target sets up what it needs, in .venv and build/.
PYTHON ?= python3
# The processes that share a suite's tests. With 0, pytest runs them itself.
WORKERS ?= 2
BIN := .venv/bin
QWEN := .venv-qwen/bin
OTHERS := .venv-others/bin
TRAINING := .venv-training/bin
RUNNABLE := .venv/runnable
INSTALLED := .venv/installed
QWEN_INSTALLED := .venv-qwen/installed
OTHERS_INSTALLED := .venv-others/installed
# Also for upstream's packages and Piper, which load ONNX Runtime without talkport.
export ORT_DISABLE_TELEMETRY ?= 1

# $(call site_packages,ENVIRONMENT)
site_packages = $$($(1)/bin/python -c 'import site; print(site.getsitepackages()[0])')
# $(call overlay,ENVIRONMENT) makes one that lies over .venv, and so shares its torch. It holds only
# what it adds, or needs in another version.
overlay = $(BIN)/python -m venv --clear --without-pip $(1) && \
	echo "import site; site.addsitedir('$(call site_packages,.venv)')" >"$(call site_packages,$(1))/main.pth"
OVERLAY_INSTALL := python -m pip install --quiet --no-warn-conflicts

.PHONY: demo kernels demo-bundle demo-voice environments test lint format reference test-tensorrt test-install test-published test-trained \
	test-simulated test-slow test-stubs cuda-stubs benchmark benchmark-families benchmark-thinker clean

# Without a compiler it still speaks, more slowly.
demo: $(RUNNABLE)
	-$(PYTHON) build_kernels.py
	$(BIN)/talkport export demo -o build/demo/bundle
	$(BIN)/tts-run "Hello world. This is a small speech model. One, two, three, it works!" \
		-m build/demo/bundle -o build/demo/hello.wav --seed 1
	@echo "Wrote build/demo/hello.wav."

# Compiles what has changed in kernels/.
kernels:
	@$(PYTHON) build_kernels.py

# The bundle that the package ships, so that `demo` speaks without torch.
demo-bundle: $(RUNNABLE) kernels
	$(BIN)/talkport export demo -o src/talkport/models/demo

# Trains exporter/demo again, in an environment of its own: Piper is under the GPL.
demo-voice:
	$(PYTHON) -m venv .venv-training
	$(TRAINING)/pip install --quiet torch==2.13.0
	$(TRAINING)/pip install --quiet --editable '.[cpu,export]' piper-tts transformers==5.27.1
	mkdir -p build
	$(TRAINING)/python -m training clips build/clips.npz exporter/demo
	printf 'codec\ntalker\n' | xargs -P 2 -I PART $(TRAINING)/python -m training PART build/clips.npz exporter/demo

environments: $(INSTALLED) $(QWEN_INSTALLED) $(OTHERS_INSTALLED)

test: lint kernels
	$(BIN)/pytest --numprocesses=$(WORKERS) --dist=worksteal --ignore=tests/engines/gpu

# The GPU back ends, on a simulated device.
test-simulated: $(INSTALLED) kernels
	$(BIN)/pytest --numprocesses=$(WORKERS) --dist=worksteal tests/engines/gpu

# The real onnxruntime-gpu, over CUDA libraries that only log.
test-stubs: cuda-stubs
	$(BIN)/pytest -m stubs tests/engines/gpu

cuda-stubs: build/cuda-stubs/built

build/cuda-stubs/built: $(wildcard $(addprefix tests/engines/gpu/stubs/,*.cpp *.h build.py)) \
		| $(INSTALLED) build/onnxruntime-gpu build/cuda-headers
	$(BIN)/python -m tests.engines.gpu.stubs.build build/cuda-headers/nvidia/cu13/include
	touch $@

# Apart from .venv, as it has the same files as onnxruntime.
build/onnxruntime-gpu: | $(RUNNABLE)
	$(BIN)/pip install --quiet --no-deps --target $@ onnxruntime-gpu==1.32.0

build/cuda-headers: | $(RUNNABLE)
	$(BIN)/pip install --quiet --no-deps --target $@ 'nvidia-cuda-runtime==13.*' 'nvidia-cuda-crt==13.*'

lint: $(INSTALLED)
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(INSTALLED)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# Records upstream again, and fails unless that equals tests/reference/recorded.
# With CHECKPOINT=FOLDER, compares talkport with upstream on that checkpoint instead.
reference: $(INSTALLED) $(QWEN_INSTALLED) $(OTHERS_INSTALLED) kernels
	rm -rf build/reference
ifdef CHECKPOINT
	$(QWEN)/python -m tests.reference.record_qwen3_tts build/reference --checkpoint "$(CHECKPOINT)"
	$(BIN)/pytest tests/parity/test_upstream.py -rP --recorded=build/reference --checkpoint="$(CHECKPOINT)" \
		--basetemp=build/reference/bundles
	rm -rf build/reference/bundles
else
	$(QWEN)/python -m tests.reference.record_qwen3_tts build/reference
	$(OTHERS)/python -m tests.reference.record_others build/reference
	$(BIN)/python -m tests.reference.compare build/reference
endif

# Builds real engines with TensorRT-RTX, which needs no GPU.
test-tensorrt: $(INSTALLED) | build/tensorrt-lean
	$(BIN)/pytest -m 'tensorrt and not slow' --numprocesses=$(WORKERS) --dist=worksteal

# Standard TensorRT's runtime, to check our calls against.
build/tensorrt-lean: | $(RUNNABLE)
	$(BIN)/pip install --quiet --no-deps --target $@ 'tensorrt-lean-cu13-libs==11.4.*' 'tensorrt-lean-cu13-bindings==11.4.*'

test-install: $(INSTALLED)
	$(BIN)/pytest -m 'install and not slow' --numprocesses=$(WORKERS) --dist=loadfile

# What CI has no time for.
test-slow: gpu-rehearsal $(QWEN_INSTALLED)
	$(BIN)/pytest -m slow --numprocesses=$(WORKERS)

test-trained: $(INSTALLED) $(QWEN_INSTALLED) $(OTHERS_INSTALLED) kernels
	$(BIN)/pytest -m trained -rP --numprocesses=$(WORKERS) --dist=loadfile

# Needs TALKPORT_PUBLISHED; docs/contributing.md says what that folder holds.
test-published: $(INSTALLED) $(QWEN_INSTALLED) $(OTHERS_INSTALLED) kernels
	$(BIN)/pytest -m published

# On CHECKPOINT=FOLDER, or on full-size random weights. PEERS takes options that name other engines.
benchmark: $(INSTALLED) $(QWEN_INSTALLED) kernels
ifndef CHECKPOINT
	$(BIN)/python -m tests.checkpoints qwen3-tts-0.6b build/benchmark/checkpoint
endif
	$(BIN)/python -m benchmarks.versus_peers "$(or $(CHECKPOINT),build/benchmark/checkpoint)" \
		--upstream-python $(QWEN)/python $(PEERS)

benchmark-families: $(INSTALLED) kernels
	$(BIN)/python -m benchmarks.families

benchmark-thinker: $(INSTALLED) $(OTHERS_INSTALLED) kernels
	$(BIN)/python -m benchmarks.thinker --upstream-python $(OTHERS)/python

-include benchmarks/gpu/gpu.mk cpp/cpp.mk kernels/tests/kernels.mk tests/systems/systems.mk tests/serving/*/*.mk tests/evaluation/evaluation.mk

clean:
	rm -rf build dist

$(RUNNABLE): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --editable '.[cpu,export]'
	touch $@

$(INSTALLED): $(RUNNABLE)
	$(BIN)/pip install --quiet --editable '.[cpu,export,chat,serve,tensorrt-rtx,dev]'
	touch $@

$(QWEN_INSTALLED): tests/reference/qwen3_tts.txt | $(INSTALLED)
	$(call overlay,.venv-qwen)
	$(QWEN)/$(OVERLAY_INSTALL) --requirement $<
	$(QWEN)/$(OVERLAY_INSTALL) --no-deps qwen-tts==0.1.1
	touch $@

# The binaries of torchaudio and torchvision need a CUDA torch, and resampling needs none of them.
$(OTHERS_INSTALLED): tests/reference/others.txt | $(INSTALLED)
	$(call overlay,.venv-others)
	$(OTHERS)/$(OVERLAY_INSTALL) --requirement $<
	$(OTHERS)/$(OVERLAY_INSTALL) --no-deps mlx-audio==0.6.5 vllm-omni==0.30.0 torchaudio==2.11.1 torchvision==0.28.0
	rm -f .venv-others/lib/python*/site-packages/torchaudio/lib/*.so
	for file in .venv-others/lib/python*/site-packages/torchvision/_meta_registrations.py; do : >$$file; done
	touch $@
