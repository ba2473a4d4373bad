# .venv-triton lies over .venv. Triton's Python needs NumPy 1, and tritonclient an older protobuf
# than the other tests should run with.
TRITON := .venv-triton
TRITON_INSTALL := $(BIN)/pip install --quiet --no-deps --no-compile

.PHONY: test-triton

test-triton: $(INSTALLED) $(TRITON)/installed kernels
	PYTHONPATH=$(TRITON)/tools $(BIN)/pytest -m triton tests/serving/triton

# Of nvidia-pytriton, only the server and its Python backend are used.
$(TRITON)/installed: tests/serving/triton/triton.mk | $(INSTALLED)
	$(call overlay,$(TRITON))
	$(TRITON_INSTALL) --target $(TRITON)/tools nvidia-pytriton==0.7.0 tritonclient==2.75.0 \
		grpcio==1.86.1 protobuf==6.33.6 python-rapidjson==1.26
	$(TRITON_INSTALL) --target "$(call site_packages,$(TRITON))" numpy==1.26.4 ml-dtypes==0.5.4
	version=$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_python_version())') && \
		cd $(TRITON)/tools/pytriton/tritonserver && \
		cp python_backend_stubs/$$version/triton_python_backend_stub backends/python
	touch $@
