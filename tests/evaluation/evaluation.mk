# transformers needs an older tokenizers than .venv has, so these tests run in its overlay.
RESEMBLYZER := build/resemblyzer

.PHONY: test-eval

test-eval: $(INSTALLED) $(OTHERS_INSTALLED) build/playwright/installed $(RESEMBLYZER)/installed kernels
	PYTHONPATH=build/playwright $(OTHERS)/python -m pytest -m judges -rP tests/evaluation tests/parity/test_demo_voice.py

# Only for the weights of its speaker model.
$(RESEMBLYZER)/installed: | $(INSTALLED)
	$(BIN)/pip install --quiet --no-compile --no-deps --upgrade --target $(RESEMBLYZER) resemblyzer==0.1.4
	touch $@
