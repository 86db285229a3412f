find_package(doctest REQUIRED)

# The scripts set this to ".", so that the tests compile to the same objects in every checkout and ccache has them.
set(RANKWATCH_TEST_ROOT ${PROJECT_SOURCE_DIR} CACHE STRING "The checkout's path, as the unit tests and the fuzzer use it")

add_library(fuzz-targets STATIC fuzz/targets.cc fuzz/seeds.cc)
target_link_libraries(fuzz-targets PUBLIC launcher agent wire PkgConfig::zmq PkgConfig::dw)
target_compile_definitions(fuzz-targets PUBLIC SOURCE_DIRECTORY="${RANKWATCH_TEST_ROOT}")
target_compile_options(fuzz-targets PUBLIC -O0)

file(GLOB_RECURSE unit_tests CONFIGURE_DEPENDS unit/*.cc)
list(FILTER unit_tests EXCLUDE REGEX "/main\\.cc$")
join_by_folder(unit_tests ${unit_tests})
add_executable(unit-tests unit/main.cc ${unit_tests})
target_link_libraries(unit-tests PRIVATE fuzz-targets doctest::doctest)
precompile_headers(unit-tests)
target_compile_definitions(unit-tests PRIVATE MUTATIONS=$<IF:$<BOOL:${RANKWATCH_SANITIZE}>,60,400>)

if(RANKWATCH_SANITIZE)
  add_executable(fuzz fuzz/main.cc)
  target_link_libraries(fuzz PRIVATE fuzz-targets)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
  return()
endif()

# These are built elsewhere. They are listed for the compiler's warnings and for clang-tidy.
add_library(test-jobs OBJECT jobs/checks_calls.c jobs/crash.c jobs/emit.c jobs/forks_beside_threads.c
                            jobs/name_service.c jobs/other_profiler.c jobs/waits.c jobs/backend_recorders.cc
                            jobs/throwing_torch.cc fuzz/main.cc)
target_link_libraries(test-jobs PRIVATE base)

add_executable(plugin-cost bench/plugin_cost.cc)
target_link_libraries(plugin-cost PRIVATE inrank)
target_include_directories(plugin-cost PRIVATE ${PROJECT_SOURCE_DIR})

# The cluster tests copy what is in `parts` to where their user can run it.
set(parts ${PROJECT_BINARY_DIR}/tests/parts)
add_library(made-up-job STATIC bench/made_up_job.cc)
target_link_libraries(made-up-job PUBLIC launcher wire PkgConfig::zmq)
add_executable(srun bench/simulated_srun.cc)
add_executable(long-run bench/long_run.cc)
foreach(program srun long-run)
  target_link_libraries(${program} PRIVATE made-up-job)
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${parts}/simulated)
endforeach()
add_executable(own-rank jobs/own_rank.cc)
target_link_libraries(own-rank PRIVATE agent PkgConfig::dw)
set_target_properties(own-rank PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${parts})

add_subdirectory(stand_ins)
add_subdirectory(virtual_gpu)
