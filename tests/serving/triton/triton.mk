# .venv-triton lies over .venv. Triton's Python needs NumPy 1, and tritonclient an older protobuf
# than the other tests should run with.
TRITON := .venv-triton
TRITON_INSTALL := $(BIN)/pip install --quiet --no-deps --no-compile
SITE_PACKAGES := python -c 'import site; print(site.getsitepackages()[0])'

.PHONY: test-triton

test-triton: $(INSTALLED) $(TRITON)/installed kernels
	PYTHONPATH=$(TRITON)/tools $(BIN)/pytest -m triton tests/serving/triton

# Of nvidia-pytriton, only the server and its Python backend are used.
$(TRITON)/installed: tests/serving/triton/triton.mk | $(INSTALLED)
	$(BIN)/python -m venv --clear --without-pip $(TRITON)
	$(TRITON_INSTALL) --target $(TRITON)/tools nvidia-pytriton==0.7.0 tritonclient==2.75.0 \
		grpcio==1.86.1 protobuf==6.33.6 python-rapidjson==1.26
	$(TRITON_INSTALL) --target "$$($(TRITON)/bin/$(SITE_PACKAGES))" numpy==1.26.4 ml-dtypes==0.5.4
	echo "import site; site.addsitedir('$$($(BIN)/$(SITE_PACKAGES))')" \
		> "$$($(TRITON)/bin/$(SITE_PACKAGES))/main.pth"
	version=$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_python_version())') && \
		cd $(TRITON)/tools/pytriton/tritonserver && \
		cp python_backend_stubs/$$version/triton_python_backend_stub backends/python
	touch $@
