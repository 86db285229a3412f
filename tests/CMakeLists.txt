find_package(doctest REQUIRED)

file(GLOB unit_tests CONFIGURE_DEPENDS unit/*.cc)
add_executable(unit-tests ${unit_tests})
target_link_libraries(unit-tests PRIVATE launcher agent wire PkgConfig::zmq PkgConfig::dw doctest::doctest)
target_compile_definitions(unit-tests PRIVATE SOURCE_DIRECTORY="${PROJECT_SOURCE_DIR}")
target_compile_options(unit-tests PRIVATE -O0)

# The cluster tests build these themselves. They are listed for the compiler's warnings and for clang-tidy.
add_library(test-jobs OBJECT jobs/crash.c jobs/throwing_torch.cc)

add_executable(plugin-cost bench/plugin_cost.cc)
target_link_libraries(plugin-cost PRIVATE inrank)
target_include_directories(plugin-cost PRIVATE ${PROJECT_SOURCE_DIR})

add_subdirectory(stand_ins)
