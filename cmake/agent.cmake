# The agent, and the bundle that takes it to nodes with an older glibc and none of our libraries.
#
# Libraries are linked statically where the distribution has archives of them. glibc stays shared and travels in the
# bundle with its loader, because a fully static program cannot load the GPU driver's libraries.

# Sets `result` to the archives of the named libraries, or to `fallback` if a needed one is missing.
function(archives_of result fallback)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "NEEDED;OPTIONAL")
  set(found "")
  foreach(name IN LISTS arg_NEEDED arg_OPTIONAL)
    find_library(archive_${name} lib${name}.a)
    if(archive_${name})
      list(APPEND found ${archive_${name}})
    elseif(name IN_LIST arg_NEEDED)
      set(${result} ${fallback} PARENT_SCOPE)
      return()
    endif()
  endforeach()
  set(${result} ${found} PARENT_SCOPE)
endfunction()

archives_of(agent_zmq PkgConfig::zmq NEEDED zmq sodium OPTIONAL pgm norm protokit bsd md)
archives_of(agent_dw PkgConfig::dw NEEDED dw elf z OPTIONAL zstd lzma bz2)

add_executable(rankwatch-agent agent/main.cc packaging/no_multicast.c)
target_link_libraries(rankwatch-agent PRIVATE agent wire ${agent_zmq} ${agent_dw})
target_link_options(rankwatch-agent PRIVATE -static-libstdc++ -static-libgcc)

# libzmq.a refers to GSSAPI, which has no archive. The agent uses CURVE alone, so these are never reached.
foreach(symbol gss_accept_sec_context gss_init_sec_context gss_delete_sec_context gss_acquire_cred gss_display_name
               gss_import_name gss_release_buffer gss_release_cred gss_release_name gss_wrap gss_unwrap
               GSS_C_NT_HOSTBASED_SERVICE GSS_C_NT_USER_NAME)
  list(APPEND no_gssapi -Wl,--defsym=${symbol}=main)
endforeach()
set(no_multicast -Wl,--wrap=pgm_init,--wrap=pgm_shutdown)
target_link_options(rankwatch-agent PRIVATE ${no_gssapi} ${no_multicast})

find_library(archive_zstd libzstd.a REQUIRED)
add_executable(unpacker agent/unpacker/unpacker.c)
target_link_libraries(unpacker PRIVATE ${archive_zstd})
target_link_options(unpacker PRIVATE -static -s)

set(bundle ${PROJECT_BINARY_DIR}/libexec/rankwatch)
set(bundle_file_list ${PROJECT_BINARY_DIR}/bundle-files)
add_custom_command(
  OUTPUT ${bundle}/id
  COMMAND ${CMAKE_COMMAND} -DAGENT=$<TARGET_FILE:rankwatch-agent> -DINRANK=$<TARGET_FILE:inrank>
          -DUNPACKER=$<TARGET_FILE:unpacker> -DBUNDLE=${bundle} -DSTRIP=${CMAKE_STRIP} -DFILE_LIST=${bundle_file_list}
          -DSYSROOT=${CMAKE_SYSROOT} -DMULTIARCH=${CMAKE_LIBRARY_ARCHITECTURE} -P ${PROJECT_SOURCE_DIR}/cmake/bundle.cmake
  DEPENDS rankwatch-agent inrank unpacker ${PROJECT_SOURCE_DIR}/cmake/bundle.cmake
  COMMENT "Bundling the agent")
add_custom_target(bundle ALL DEPENDS ${bundle}/id)
install(DIRECTORY ${bundle} DESTINATION libexec USE_SOURCE_PERMISSIONS)
