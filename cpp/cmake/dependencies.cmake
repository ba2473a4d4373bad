# Gathers what the library needs in the target talkport_dependencies. Everything is looked for under
# CMAKE_PREFIX_PATH, or can be named with -DNAME_INCLUDE_DIR=FOLDER and -DNAME_LIBRARY=FILE.
add_library(talkport_dependencies INTERFACE)
set(TALKPORT_LINKED "")  # their names, and their files
set(TALKPORT_LINKED_FILES "")

# These libraries' own CMake files are missing from some packages, and point past the headers in others.
function(talkport_find name header library)
  find_path(${name}_INCLUDE_DIR ${header} PATH_SUFFIXES ${ARGN} REQUIRED)
  find_library(${name}_LIBRARY ${library} REQUIRED)
  target_include_directories(talkport_dependencies SYSTEM INTERFACE "${${name}_INCLUDE_DIR}")
  target_link_libraries(talkport_dependencies INTERFACE "${${name}_LIBRARY}")
  set(TALKPORT_LINKED ${TALKPORT_LINKED} ${library} PARENT_SCOPE)
  set(TALKPORT_LINKED_FILES ${TALKPORT_LINKED_FILES} "${${name}_LIBRARY}" PARENT_SCOPE)
endfunction()

talkport_find(ONNXRUNTIME onnxruntime_c_api.h onnxruntime onnxruntime onnxruntime/core/session)
talkport_find(PCRE2 pcre2.h pcre2-8)
talkport_find(UTF8PROC utf8proc.h utf8proc)
talkport_find(SOXR soxr.h soxr)
if(WIN32)  # for SHA-256
  target_link_libraries(talkport_dependencies INTERFACE bcrypt)
  list(APPEND TALKPORT_LINKED bcrypt)
else()
  talkport_find(MD sha2.h md)
endif()
find_package(nlohmann_json 3.11 REQUIRED)
find_package(Threads REQUIRED)
target_link_libraries(talkport_dependencies INTERFACE nlohmann_json::nlohmann_json Threads::Threads)

# conda-forge's ONNX Runtime needs the newer C++ runtime beside it, and so must every program that
# loads it.
get_filename_component(folder "${ONNXRUNTIME_LIBRARY}" DIRECTORY)
set(TALKPORT_RUNTIME_FOLDER "")
if(EXISTS "${folder}/libstdc++.so")
  set(TALKPORT_RUNTIME_FOLDER "${folder}")
  target_link_directories(talkport_dependencies INTERFACE "${folder}")
endif()
