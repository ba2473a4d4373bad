# The kernels on each instruction set (docs/contributing.md). This needs x86-64 Linux with AVX2, and
# Debian's qemu-user and g++-aarch64-linux-gnu.
DRIVERS := build/kernel-drivers
ARM_CXX ?= aarch64-linux-gnu-g++
DRIVER_SOURCES := $(filter-out kernels/library.cpp,$(wildcard kernels/*.cpp kernels/isa/*.cpp)) \
	kernels/tests/driver.cpp
DRIVER_HEADERS := $(wildcard kernels/*.h kernels/*/*.h)
DRIVER_FLAGS := -std=c++17 -ffp-contract=off -Ikernels -Wall -Wextra -Wpedantic -Werror -pthread
SANITIZED := -Og -g1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
SIMULATED_SOURCES := kernels/dispatch.cpp $(wildcard kernels/isa/avx512*.cpp) kernels/isa/amx.cpp

# $(call driver,NAME,COMPILER AND FLAGS,SOURCES,ANOTHER DRIVER THAT HAS THE OTHER OBJECTS)
define driver
$(DRIVERS)/$(1)/%.o: %.cpp $(DRIVER_HEADERS)
	@mkdir -p $$(@D)
	@$(2) $(DRIVER_FLAGS) -c $$< -o $$@
$(DRIVERS)/$(1)/driver: $(3:%.cpp=$(DRIVERS)/$(1)/%.o) \
		$(patsubst %.cpp,$(DRIVERS)/$(4)/%.o,$(filter-out $(3),$(DRIVER_SOURCES)))
	@$(2) -pthread $$^ -o $$@
kernel-drivers: $(DRIVERS)/$(1)/driver
endef

$(eval $(call driver,optimised,$(CXX) -O2,$(DRIVER_SOURCES)))
$(eval $(call driver,sanitized,$(CXX) $$(SANITIZED),$(DRIVER_SOURCES)))
$(eval $(call driver,simulated,$(CXX) $$(SANITIZED) -mavx2 -mfma -Wno-psabi \
	-include kernels/tests/simulated.h,$(SIMULATED_SOURCES),sanitized))
$(eval $(call driver,arm-sanitized,$(ARM_CXX) $$(SANITIZED),$(DRIVER_SOURCES)))
$(eval $(call driver,arm-optimised,$(ARM_CXX) -O2,$(DRIVER_SOURCES)))

.PHONY: test-kernels kernel-drivers

test-kernels: $(INSTALLED) kernels | $(CPP_PREFIX)
	$(MAKE) --no-print-directory --jobs=$(CPP_JOBS) kernel-drivers
	$(CXX) $(DRIVER_FLAGS) -Wno-ignored-attributes -fsyntax-only kernels/tests/abi.cpp \
		-isystem "$$(dirname "$$(find $(CPP_PREFIX)/include -name onnxruntime_c_api.h)")"
	$(BIN)/pytest -m drivers tests/kernels
