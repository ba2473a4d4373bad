# .venv-triton lies over .venv. Triton's Python needs NumPy 1, and tritonclient an older protobuf
# than the other tests should run with.
TRITON := .venv-triton
TRITON_INSTALL := $(BIN)/pip install --quiet --no-deps --no-compile

.PHONY: test-triton

# It needs the Debian packages haproxy, dnsmasq-base, libb64-0d and curl.
test-triton: $(INSTALLED) $(TRITON)/installed kernels
	PYTHONPATH=$(TRITON)/tools $(BIN)/pytest -m triton tests/serving/triton

# Of nvidia-pytriton, only the server and its Python backend are used. perf_analyzer comes from the
# tritonclient of that server's release, since its own wheels need a newer glibc than Debian 12's.
$(TRITON)/installed: tests/serving/triton/triton.mk | $(INSTALLED)
	$(call overlay,$(TRITON))
	$(TRITON_INSTALL) --target $(TRITON)/tools nvidia-pytriton==0.7.0 tritonclient==2.75.0 \
		grpcio==1.86.1 protobuf==6.33.6 python-rapidjson==1.26 \
		kubernetes-validate==1.37.0 jsonschema==4.26.0 jsonschema-specifications==2025.9.1 \
		referencing==0.37.0 rpds-py==2026.9.1 attrs==26.1.0 importlib-resources==7.1.0
	$(TRITON_INSTALL) --target $(TRITON)/perf_analyzer tritonclient==2.51.0 'nvidia-cuda-runtime-cu12==12.*'
	$(TRITON_INSTALL) --target "$(call site_packages,$(TRITON))" numpy==1.26.4 ml-dtypes==0.5.4
	version=$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_python_version())') && \
		cd $(TRITON)/tools/pytriton/tritonserver && \
		cp python_backend_stubs/$$version/triton_python_backend_stub backends/python
	touch $@
