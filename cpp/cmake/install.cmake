# An install that can be moved as a whole. Libraries that the system does not have are copied to
# lib/talkport, where they cannot shadow another program's.
include(CMakePackageConfigHelpers)
set(package "${CMAKE_INSTALL_LIBDIR}/cmake/talkport")
set(private "${CMAKE_INSTALL_LIBDIR}/talkport")

set(origin "$ORIGIN")
if(APPLE)
  set(origin "@loader_path")
endif()
file(RELATIVE_PATH from_bin "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set_target_properties(talkport PROPERTIES INSTALL_RPATH "${origin}/talkport;${origin}")
set_target_properties(talkport-speak PROPERTIES
  INSTALL_RPATH "${origin}/${from_bin};${origin}/${from_bin}/talkport;${origin}")

set(copied "")
if(NOT WIN32)  # where these files only stand for the DLLs
  foreach(file IN LISTS TALKPORT_LINKED_FILES)
    get_filename_component(folder "${file}" DIRECTORY)
    if(NOT folder IN_LIST CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES)
      # It comes under all of its names, with what a distribution such as conda-forge keeps beside it.
      get_filename_component(name "${file}" NAME_WE)
      foreach(name IN ITEMS ${name} libstdc++ libgcc_s libgomp libonnxruntime_providers_*)
        file(GLOB names "${folder}/${name}.so*" "${folder}/${name}.*dylib")
        list(APPEND copied ${names})
      endforeach()
    endif()
  endforeach()
endif()
list(REMOVE_DUPLICATES copied)
list(FILTER copied EXCLUDE REGEX "/libgcc_s\\.so$|\\.py$")  # scripts, for the linker and for gdb
foreach(file IN LISTS copied)
  install(CODE "file(INSTALL \"${file}\" FOLLOW_SYMLINK_CHAIN
    DESTINATION \"\${CMAKE_INSTALL_PREFIX}/${private}\")")
endforeach()

# What a program must link besides. A static library does not bring even the C++ runtime along.
set(needed ${TALKPORT_LINKED} ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(REMOVE_ITEM needed ${CMAKE_C_IMPLICIT_LINK_LIBRARIES})
list(TRANSFORM needed PREPEND -l OUTPUT_VARIABLE flags)
list(JOIN flags " " flags)
set(PC_LIBS "")
if(copied)
  set(PC_LIBS "-L\${libdir}/talkport")
  target_link_directories(talkport INTERFACE "$<INSTALL_INTERFACE:${private}>")
endif()
if(NOT BUILD_SHARED_LIBS)
  string(APPEND PC_LIBS " ${flags} ${CMAKE_THREAD_LIBS_INIT}")
  foreach(name IN LISTS needed CMAKE_THREAD_LIBS_INIT)
    target_link_libraries(talkport INTERFACE "$<INSTALL_INTERFACE:${name}>")
  endforeach()
endif()
file(RELATIVE_PATH PC_INCLUDE "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(cmake/talkport.pc.in talkport.pc @ONLY)
write_basic_package_version_file(talkportConfigVersion.cmake COMPATIBILITY AnyNewerVersion)

install(TARGETS talkport EXPORT talkport)
install(TARGETS talkport-speak)
install(FILES include/talkport.h include/talkport.hpp TYPE INCLUDE)
install(EXPORT talkport NAMESPACE talkport:: FILE talkportConfig.cmake DESTINATION "${package}")
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/talkportConfigVersion.cmake" DESTINATION "${package}")
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/talkport.pc"
  DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
