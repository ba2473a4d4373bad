# The ONNX Runtime operators in kernels/, as the target talkport_kernels.
set(kernels "${CMAKE_CURRENT_SOURCE_DIR}/../kernels")
file(GLOB sources CONFIGURE_DEPENDS "${kernels}/*.cpp" "${kernels}/isa/*.cpp")
add_library(talkport_kernels OBJECT ${sources})
target_include_directories(talkport_kernels PUBLIC "${kernels}")
target_compile_definitions(talkport_kernels PRIVATE TALKPORT_BUILDING INTERFACE TALKPORT_WITH_KERNELS)
# Unoptimised, they would be too slow even for a debug build.
set(TALKPORT_KERNELS_OPTIMIZATION -O2 CACHE STRING "For the kernels, in every build type")
target_compile_options(talkport_kernels PRIVATE ${TALKPORT_KERNELS_OPTIMIZATION})
# Each file in isa/ compiles the same code for another instruction set.
set_target_properties(talkport_kernels PROPERTIES UNITY_BUILD OFF)
