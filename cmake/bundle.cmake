# Fills BUNDLE with AGENT, the shared libraries that it needs, INRANK, `id`: the hash that nodes cache the bundle by,
# and `content.zst`: the same files as they are uploaded, the agent first.
file(REMOVE_RECURSE ${BUNDLE})
file(MAKE_DIRECTORY ${BUNDLE})
execute_process(COMMAND ${STRIP} -o ${BUNDLE}/rankwatch-agent ${AGENT} COMMAND_ERROR_IS_FATAL ANY)
file(COPY ${INRANK} DESTINATION ${BUNDLE})

file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${AGENT} RESOLVED_DEPENDENCIES_VAR libraries
     CONFLICTING_DEPENDENCIES_PREFIX conflicting)
set(libc ${libraries})
list(FILTER libc INCLUDE REGEX "/libc\\.so")
cmake_path(GET libc PARENT_PATH glibc)
# The last three are empty in a new glibc, but a node's own copies would not work with ours.
foreach(name ld-linux-x86-64.so.2 libm.so.6 libpthread.so.0 libdl.so.2 librt.so.1)
  list(APPEND libraries ${glibc}/${name})
endforeach()
foreach(library IN LISTS libraries)
  cmake_path(GET library FILENAME name)
  file(REAL_PATH ${library} source)
  file(COPY_FILE ${source} ${BUNDLE}/${name})
endforeach()

file(GLOB files ${BUNDLE}/*)
file(CHMOD ${files} PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(hashes "")
foreach(file IN LISTS files)
  file(SHA256 ${file} hash)
  string(APPEND hashes ${hash})
endforeach()
string(SHA256 id ${hashes})
string(SUBSTRING ${id} 0 24 id)
file(WRITE ${BUNDLE}/id ${id})

list(REMOVE_ITEM files ${BUNDLE}/rankwatch-agent)
execute_process(COMMAND cat ${BUNDLE}/rankwatch-agent ${files} OUTPUT_FILE ${BUNDLE}/content COMMAND_ERROR_IS_FATAL ANY)
file(ARCHIVE_CREATE OUTPUT ${BUNDLE}/content.zst PATHS ${BUNDLE}/content FORMAT raw COMPRESSION Zstd COMPRESSION_LEVEL 9)
file(REMOVE ${BUNDLE}/content)
