add_executable(talkport-probe probe.cpp fuzz.cpp jobs.cpp simulated.cpp text_and_audio.cpp)
target_link_libraries(talkport-probe PRIVATE talkport_objects)
# Only the library needs to be fast, and this halves the time to build.
target_compile_options(talkport-probe PRIVATE $<$<NOT:$<CXX_COMPILER_ID:MSVC>>:-O0>)

add_executable(talkport-streams streams.cpp)
target_link_libraries(talkport-streams PRIVATE talkport Threads::Threads)

add_executable(talkport-misuse misuse.c)
target_link_libraries(talkport-misuse PRIVATE talkport)
