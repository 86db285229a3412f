# Compiles through ccache if it is installed and RANKWATCH_TOOLS is set. Checkouts at different paths share the cache.
find_program(CCACHE ccache)
if(CCACHE AND RANKWATCH_TOOLS AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER
      env CCACHE_DIR=${RANKWATCH_TOOLS}/ccache
      # Paths in the checkout become relative, and the working directory is not part of the key.
      CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1
      # The first two are needed for precompiled headers. The others let it cache files that were cloned a moment ago.
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime CCACHE_PCH_EXTSUM=1
      ${CCACHE})
  set(CMAKE_C_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})

  # A precompiled header holds its checkout's path, so its own hash would make every file miss in another checkout.
  # ccache hashes a .sum file beside it instead, which gets the hash of the header's preprocessed text.
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS cmake/precompiled.h)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -w -E -P -dD -x c++ ${PROJECT_SOURCE_DIR}/cmake/precompiled.h
                  OUTPUT_VARIABLE precompiled_text COMMAND_ERROR_IS_FATAL ANY)
  string(SHA256 precompiled_sum "${precompiled_text}")
  if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    # CMake would also name the header's source, which clang does not need, by a path that ccache leaves absolute.
    set(CMAKE_CXX_COMPILE_OPTIONS_USE_PCH -Xclang -include-pch -Xclang <PCH_FILE>)
  endif()
endif()

function(precompile_headers target)
  # The header is named as in an #include, because an absolute path would differ between checkouts.
  target_precompile_headers(${target} PRIVATE [["cmake/precompiled.h"]])
  if(precompiled_sum)
    foreach(suffix gch pch)
      file(CONFIGURE OUTPUT CMakeFiles/${target}.dir/cmake_pch.hxx.${suffix}.sum CONTENT ${precompiled_sum})
    endforeach()
  endif()
endfunction()
