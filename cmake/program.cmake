# The rankwatch program. It carries the agent's bundle, and is static where the distribution has the archives for that,
# so that this one file runs on any Linux of its architecture. Otherwise it needs the shared libraries of the machine that built it.
set(RANKWATCH_STATIC AUTO CACHE STRING "Whether the program is static: AUTO, ON or OFF")
set(RANKWATCH_AARCH64_BUILD "" CACHE PATH "A build for aarch64, whose agent the program carries beside its own")

# As an object library, main.cc gets the launcher's flags without its shared libraries.
add_library(launcher-main OBJECT launcher/main.cc)
target_link_libraries(launcher-main PRIVATE launcher)
add_executable(rankwatch $<TARGET_OBJECTS:launcher-main> packaging/carried_agent.c)
add_dependencies(rankwatch bundle)
set_source_files_properties(packaging/carried_agent.c PROPERTIES OBJECT_DEPENDS ${bundle}/id COMPILE_DEFINITIONS
                            OWN_BUILD="${PROJECT_BINARY_DIR}")
if(RANKWATCH_AARCH64_BUILD)
  # It is brought up to date each time, since an agent of other sources would not understand this program.
  set(aarch64_id ${RANKWATCH_AARCH64_BUILD}/libexec/rankwatch/id)
  add_custom_target(aarch64-bundle ${CMAKE_COMMAND} --build ${RANKWATCH_AARCH64_BUILD} --target bundle
                    BYPRODUCTS ${aarch64_id})
  add_dependencies(rankwatch aarch64-bundle)
  set_property(SOURCE packaging/carried_agent.c APPEND PROPERTY OBJECT_DEPENDS ${aarch64_id})
  set_property(SOURCE packaging/carried_agent.c APPEND PROPERTY COMPILE_DEFINITIONS
               AARCH64_BUILD="${RANKWATCH_AARCH64_BUILD}")
endif()
# The build tree has the installed layout, in which the program need not unpack its agent: see ../libexec/rankwatch.
set_target_properties(rankwatch PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

set(needed pugixml re2 ssh2 crypto sodium archive z zstd zmq)
set(optional ${re2_STATIC_LIBRARIES} ssl gcrypt gpg-error nettle lzma bz2 lz4 pgm norm protokit bsd md)
list(REMOVE_ITEM optional ${needed} pthread rt m dl)
archives_of(program_archives "" NEEDED ${needed} OPTIONAL ${optional})
set(program_libraries -Wl,--start-group ${program_archives} -Wl,--end-group)
set(static_options -static-pie -Wl,--gc-sections ${no_gssapi})

set(is_static OFF)
if(program_archives AND SIMDJSON_SOURCE AND RANKWATCH_STATIC AND NOT RANKWATCH_SANITIZE)
  # Distributions differ in what their archives need, so a small program tries them.
  include(CheckCXXSourceCompiles)
  set(CMAKE_REQUIRED_LINK_OPTIONS ${static_options})
  set(CMAKE_REQUIRED_LIBRARIES ${program_libraries})
  check_cxx_source_compiles([[
    #include <archive.h>
    #include <libssh2.h>
    #include <re2/re2.h>
    #include <zmq.h>
    int main() {
      return libssh2_session_handshake(libssh2_session_init(), 0) + (zmq_socket(zmq_ctx_new(), 0) != nullptr) +
             archive_read_support_format_zip(archive_read_new()) + RE2("").ok();
    }]] archives_link)
  unset(CMAKE_REQUIRED_LINK_OPTIONS)
  unset(CMAKE_REQUIRED_LIBRARIES)
  set(is_static ${archives_link})
endif()

if(NOT is_static)
  if(RANKWATCH_STATIC STREQUAL "ON")
    message(FATAL_ERROR "A static program needs simdjson's source and the archives of ${needed}: run scripts/deps")
  endif()
  message(STATUS "rankwatch is not static, so it needs this machine's shared libraries")
  target_link_libraries(rankwatch PRIVATE launcher wire PkgConfig::zmq)
  # Only the tarball has this folder. As DT_RPATH, it holds for the libraries' own libraries too.
  set_target_properties(rankwatch PROPERTIES INSTALL_RPATH "$ORIGIN/../lib/rankwatch")
  target_link_options(rankwatch PRIVATE -Wl,--disable-new-dtags)
  return()
endif()

target_sources(rankwatch PRIVATE packaging/system_lookups.cc packaging/no_multicast.c)
# These are named by their files, since as targets they would bring their shared libraries.
foreach(library launcher diagnostics wire job_setup records)
  add_dependencies(rankwatch ${library})
  target_link_libraries(rankwatch PRIVATE $<TARGET_FILE:${library}>)
endforeach()
target_link_libraries(rankwatch PRIVATE base json_reading ${program_libraries})
# The linker warns that getaddrinfo and its like need glibc's modules; packaging/system_lookups.cc does without them.
target_link_options(rankwatch PRIVATE ${static_options} ${no_multicast} $<$<CONFIG:Release>:-s>
                    -Wl,--wrap=getaddrinfo,--wrap=getpwuid,--wrap=dlopen,--wrap=__libc_dlopen_mode)
