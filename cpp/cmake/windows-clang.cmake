# A toolchain for Windows on Linux: Clang, which can compile the kernels, on MinGW's libraries.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)
set(target x86_64-w64-mingw32)
execute_process(COMMAND ${target}-g++-posix -print-libgcc-file-name OUTPUT_VARIABLE libgcc
  COMMAND_ERROR_IS_FATAL ANY)
get_filename_component(gcc "${libgcc}" DIRECTORY)

set(CMAKE_C_COMPILER clang)
set(CMAKE_CXX_COMPILER clang++)
set(CMAKE_RC_COMPILER ${target}-windres)
set(CMAKE_C_COMPILER_TARGET ${target})
set(CMAKE_CXX_COMPILER_TARGET ${target})
# That C++ runtime was compiled by GCC, whose thread-local variables are emulated.
set(CMAKE_CXX_FLAGS_INIT
  "-femulated-tls -isystem ${gcc}/include/c++ -isystem ${gcc}/include/c++/${target}")
# With the C++ runtime inside, there are three DLLs fewer to ship.
foreach(kind EXE SHARED)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-fuse-ld=lld -L${gcc} -static -pthread")
endforeach()
