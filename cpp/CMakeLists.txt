cmake_minimum_required(VERSION 3.21)

set(pyproject "${CMAKE_CURRENT_SOURCE_DIR}/../pyproject.toml")
file(STRINGS "${pyproject}" version REGEX "^version = ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${pyproject}")
project(talkport VERSION ${version} LANGUAGES C CXX)

option(BUILD_SHARED_LIBS "Build a shared library, and not a static one" ON)
option(TALKPORT_CUDA "Run bundles of the target cuda" OFF)
option(TALKPORT_TENSORRT "Run bundles of the target tensorrt, and of cuda" OFF)
option(TALKPORT_TESTS "Build the programs that tests/cpp runs" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()
if(CMAKE_CXX_BYTE_ORDER STREQUAL "BIG_ENDIAN")
  message(FATAL_ERROR "Bundles are little-endian, and talkport reads them as they are.")
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(MSVC)
  add_compile_options(/utf-8 /DNOMINMAX)
else()
  # A fused multiply-add could round a budget otherwise than Python does.
  add_compile_options(-Wall -Wextra -Wpedantic -ffp-contract=off)
endif()

include(GNUInstallDirs)
include(cmake/dependencies.cmake)

# The tests link these objects directly, to reach what the library does not export.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER sources EXCLUDE REGEX "/src/engines/gpu/")
add_library(talkport_objects OBJECT ${sources})
# In a unity build, this slow file gets a core of its own.
set_source_files_properties(src/formats/json.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(talkport_objects PUBLIC include src)
target_compile_definitions(talkport_objects
  PRIVATE TALKPORT_BUILDING TALKPORT_VERSION="${PROJECT_VERSION}")
target_link_libraries(talkport_objects PUBLIC talkport_dependencies)

# They are written with GCC's and Clang's vector extensions, which GCC misaligns on Windows.
if(NOT MSVC AND NOT (WIN32 AND CMAKE_CXX_COMPILER_ID STREQUAL GNU))
  include(cmake/kernels.cmake)
  target_link_libraries(talkport_objects PUBLIC talkport_kernels INTERFACE $<TARGET_OBJECTS:talkport_kernels>)
endif()

if(TALKPORT_CUDA OR TALKPORT_TENSORRT OR TALKPORT_TESTS)
  target_sources(talkport_objects PRIVATE src/engines/gpu/executor.cpp src/engines/gpu/records.cpp)
endif()
if(TALKPORT_CUDA OR TALKPORT_TENSORRT)
  find_package(CUDAToolkit REQUIRED)
  target_sources(talkport_objects PRIVATE src/engines/gpu/cuda.cpp src/engines/gpu/onnx_cuda.cpp)
  target_compile_definitions(talkport_objects PRIVATE TALKPORT_CUDA)
  target_link_libraries(talkport_dependencies INTERFACE CUDA::cudart)
  list(APPEND TALKPORT_LINKED cudart)
endif()
if(TALKPORT_TENSORRT)
  talkport_find(TENSORRT NvInferRuntime.h nvinfer)
  target_sources(talkport_objects PRIVATE src/engines/gpu/tensorrt.cpp)
  target_compile_definitions(talkport_objects PRIVATE TALKPORT_TENSORRT)
endif()

add_library(talkport $<TARGET_OBJECTS:talkport_objects>)
add_library(talkport::talkport ALIAS talkport)
if(TARGET talkport_kernels)
  target_sources(talkport PRIVATE $<TARGET_OBJECTS:talkport_kernels>)
endif()
target_link_libraries(talkport PRIVATE "$<BUILD_INTERFACE:talkport_dependencies>")
target_include_directories(talkport PUBLIC
  "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>"
  "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
target_link_directories(talkport PUBLIC "$<BUILD_INTERFACE:${TALKPORT_RUNTIME_FOLDER}>")
# The C API only ever grows, so the number after .so stays.
set_target_properties(talkport PROPERTIES SOVERSION 1 LINKER_LANGUAGE CXX)
if(BUILD_SHARED_LIBS AND UNIX AND NOT APPLE)
  # Hidden visibility alone would still export the standard library's templates.
  target_link_options(talkport PRIVATE
    "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/cmake/exports.map")
  # The kernels' threads may outlive a model by some seconds, so dlclose must leave their code.
  target_link_options(talkport PRIVATE "LINKER:-z,nodelete")
endif()

add_executable(talkport-speak tools/speak.cpp)
target_link_libraries(talkport-speak PRIVATE talkport)
if(MINGW)
  target_link_options(talkport-speak PRIVATE -municode)  # for wmain
endif()
add_executable(talkport-bench EXCLUDE_FROM_ALL tools/bench.cpp)
target_link_libraries(talkport-bench PRIVATE talkport)

if(TALKPORT_TESTS)
  add_subdirectory(tests)
endif()

include(cmake/install.cmake)
