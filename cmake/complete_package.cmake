# Run by CPack on the staged files. If the launcher is not static, the tarball gets its libraries, less glibc, and the
# terms of each where the distribution is one that keeps them in a known place.
if(NOT CPACK_GENERATOR STREQUAL "TGZ")
  return()
endif()
set(root ${CPACK_TEMPORARY_INSTALL_DIRECTORY})
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${root}/bin/rankwatch RESOLVED_DEPENDENCIES_VAR libraries
     CONFLICTING_DEPENDENCIES_PREFIX conflicting
     PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|resolv)\\.so")
set(licences ${root}/share/doc/rankwatch/licences)
foreach(library IN LISTS libraries)
  file(MAKE_DIRECTORY ${root}/lib/rankwatch)
  cmake_path(GET library FILENAME name)
  file(REAL_PATH ${library} source)
  file(COPY_FILE ${source} ${root}/lib/rankwatch/${name})
  execute_process(COMMAND dpkg-query --search *-linux-gnu/${name} OUTPUT_VARIABLE owner ERROR_QUIET)
  string(REGEX MATCH "^[^:]+" package "${owner}")
  if(EXISTS /usr/share/doc/${package}/copyright)
    file(COPY_FILE /usr/share/doc/${package}/copyright ${licences}/${name})
  endif()
endforeach()
