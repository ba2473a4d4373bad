# Other versions and other systems; see docs/contributing.md. These take too long for CI.
UV := build/uv/bin/uv
LOWEST := .venv-lowest/bin
LOWEST_EXTRAS := $(addprefix --extra=,full cpu export chat play serve tensorrt-rtx dev)
WINDOWS := build/windows
MINGW := x86_64-w64-mingw32
MINGW_GCC = $(dir $(shell $(MINGW)-g++-posix -print-libgcc-file-name))
WINDOWS_CXX = clang++ --target=$(MINGW) -fuse-ld=lld -pthread -Qunused-arguments -L$(MINGW_GCC) \
	-isystem $(MINGW_GCC)include/c++ -isystem $(MINGW_GCC)include/c++/$(MINGW)

.PHONY: test-lowest test-windows

test-lowest: .venv-lowest/installed kernels
	$(LOWEST)/pytest --numprocesses=$(WORKERS) --dist=worksteal

# Installs talkport under Wine, where there is no compiler, and then adds cross-compiled kernels.
test-windows: $(WINDOWS)/ready $(INSTALLED)
	tests/systems/wine.sh -m pip install --quiet --no-index --no-deps --no-build-isolation \
		--no-warn-script-location --force-reinstall .
	CXX="$(WINDOWS_CXX)" $(PYTHON) build_kernels.py $(WINDOWS)/python/Lib/site-packages/talkport/engines $(WINDOWS)/objects
	tests/systems/wine.sh -m pytest --confcutdir tests/systems tests/systems -p no:cacheprovider
	for system in win32 darwin; do $(BIN)/mypy --platform $$system --cache-dir build/mypy-$$system || exit; done

# The extras' own needs would lift click, rich and tokenizers, which a plain install does not.
.venv-lowest/installed: pyproject.toml | $(UV)
	$(PYTHON) -m venv --clear .venv-lowest
	$(LOWEST)/pip install --quiet torch==2.13.0
	$(UV) pip compile --quiet --python $(LOWEST)/python --resolution=lowest-direct --no-deps \
		$(LOWEST_EXTRAS) pyproject.toml --output-file .venv-lowest/bounds.txt
	grep -E '^(click|huggingface-hub|rich|tokenizers)==' .venv-lowest/bounds.txt >.venv-lowest/forced.txt
	$(UV) pip install --quiet --python $(LOWEST)/python --constraints .venv-lowest/bounds.txt \
		--overrides .venv-lowest/forced.txt $(LOWEST_EXTRAS) --requirements pyproject.toml --editable .
	touch $@

$(WINDOWS)/ready: pyproject.toml $(addprefix tests/systems/,process_prng.c systems.mk) | $(UV)
	rm -rf $(WINDOWS)
	$(CONDA) create --yes --quiet --prefix "$(CURDIR)/$(WINDOWS)/python" --platform win-64 \
		--override-channels --channel conda-forge python=3.11
	rm -r $(WINDOWS)/python/lib  # made for the host, and Windows would take it for Lib
	$(MINGW)-gcc-posix -shared tests/systems/process_prng.c -o $(WINDOWS)/python/bcryptprimitives.dll
	$(UV) pip install --quiet --python $(PYTHON) --python-platform windows --python-version 3.11 \
		--target $(WINDOWS)/python/Lib/site-packages --requirements pyproject.toml \
		$(addprefix --extra=,cpu chat serve) hatchling pip pytest soundfile
	touch $@

$(UV):
	$(PYTHON) -m venv build/uv
	build/uv/bin/pip install --quiet uv
