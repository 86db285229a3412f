cmake_minimum_required(VERSION 3.22)
project(rankwatch VERSION 0.1.0 LANGUAGES C CXX)

option(RANKWATCH_TESTS "Build the tests" OFF)
option(RANKWATCH_WERROR "Treat warnings as errors" OFF)
option(RANKWATCH_SANITIZE "Build with ASan, UBSan and libFuzzer, which needs clang" OFF)
set(RANKWATCH_TOOLS "" CACHE PATH "Where scripts/deps has put conda-forge's packages, and where the caches go")

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  message(FATAL_ERROR "rankwatch reads x86-64 Linux registers and system calls; it builds nowhere else")
endif()
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffunction-sections -fdata-sections)
# g++ 12 sees overlaps in std::string's operator+ that are not there (GCC bug 105329).
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)
# g++ takes a source file that cmake/joined_sources.cmake includes for a header.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
add_link_options(-Wl,--gc-sections -Wl,--as-needed)
if(RANKWATCH_WERROR)
  add_compile_options(-Werror)
endif()
if(RANKWATCH_SANITIZE)
  add_compile_options(-O1 -gline-tables-only -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all
                      -D_GLIBCXX_ASSERTIONS -fdebug-compilation-dir=.)
  add_link_options(-fsanitize=address,undefined)
  include(cmake/tested_sources.cmake)
endif()

include(cmake/ccache.cmake)
include(cmake/dependencies.cmake)
include(cmake/joined_sources.cmake)

# A library of the .cc files under a folder, less its main.cc.
function(rankwatch_library name folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cc)
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
  if(RANKWATCH_SANITIZE AND name MATCHES "^(agent|launcher)$")
    # Only the unit tests and the fuzzer are built then. Leaving out what they do not link halves the time.
    set(untested ${sources})
    list(REMOVE_ITEM untested ${tested_sources})
    list(REMOVE_ITEM sources ${untested})
  endif()
  if(NOT name MATCHES "^(base|wire|netshape)$")
    join_by_folder(sources ${sources})
  endif()
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PUBLIC ${ARGN})
  precompile_headers(${name})
endfunction()

rankwatch_library(base common/base formatting boost_process Threads::Threads)
rankwatch_library(records common/records base nlohmann_json::nlohmann_json simdjson::simdjson)
rankwatch_library(wire common/wire records)  # each program picks its own libzmq
rankwatch_library(diagnostics diagnostics records pugixml::pugixml PkgConfig::re2)
# Puts a text file into a library, as `const char* const rankwatch::NAME`.
function(embed_text library name file)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  file(CONFIGURE OUTPUT ${name}.cc @ONLY
       CONTENT "namespace rankwatch { extern const char* const @name@ = R\"embedded(@text@)embedded\"; }\n")
  target_sources(${library} PRIVATE ${PROJECT_BINARY_DIR}/${name}.cc)
endfunction()
embed_text(diagnostics kAdvice diagnostics/knowledge/advice.txt)
embed_text(diagnostics kCauses diagnostics/knowledge/causes.txt)
embed_text(diagnostics kFrames diagnostics/knowledge/frames.txt)
embed_text(diagnostics kMessages diagnostics/knowledge/messages.txt)
embed_text(diagnostics kNames diagnostics/knowledge/names.txt)
embed_text(diagnostics kXids diagnostics/knowledge/xids.txt)
embed_text(diagnostics kPageStyle diagnostics/reports/html/page.css)
embed_text(diagnostics kPageScript diagnostics/reports/html/page.js)
rankwatch_library(netshape netshape base)
rankwatch_library(agent agent wire netshape)
rankwatch_library(launcher launcher wire diagnostics CLI11::CLI11 PkgConfig::ssh PkgConfig::sodium
                  PkgConfig::archive)
embed_text(launcher kSelftestJobs launcher/selftest/jobs.py)
target_compile_definitions(launcher PRIVATE RANKWATCH_VERSION="${PROJECT_VERSION}")

# The build tree has the installed layout: the launcher finds the agent at ../libexec/rankwatch.
add_executable(rankwatch launcher/main.cc)
target_link_libraries(rankwatch PRIVATE launcher wire PkgConfig::zmq)
set_target_properties(rankwatch PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(cmake/cuda.cmake)
include(cmake/inrank.cmake)
include(cmake/agent.cmake)
include(cmake/install.cmake)

if(RANKWATCH_TESTS)
  add_subdirectory(tests)
endif()
