# The libraries that scripts/deps installs.
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(pugixml REQUIRED)
find_package(simdjson REQUIRED)
find_package(CLI11 REQUIRED)
pkg_check_modules(re2 REQUIRED IMPORTED_TARGET re2)
pkg_check_modules(ssh REQUIRED IMPORTED_TARGET libssh2 libcrypto)
pkg_check_modules(sodium REQUIRED IMPORTED_TARGET libsodium)
pkg_check_modules(archive REQUIRED IMPORTED_TARGET libarchive zlib)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET libzstd)
pkg_check_modules(zmq REQUIRED IMPORTED_TARGET libzmq)
# zmq.h needs none of its libraries' flags, which FindPkgConfig reorders on its second run, and so forces a rebuild.
set_target_properties(PkgConfig::zmq PROPERTIES INTERFACE_COMPILE_OPTIONS ""
                                                INTERFACE_INCLUDE_DIRECTORIES "${zmq_INCLUDEDIR}")
pkg_check_modules(dw REQUIRED IMPORTED_TARGET libdw libelf)
find_library(archive_lz4 NAMES liblz4.a lz4 REQUIRED)
pkg_check_modules(pmix REQUIRED pmix)  # only its headers: the agent loads the library that a node has
find_path(UTFCPP_HEADERS utf8.h PATH_SUFFIXES utf8cpp REQUIRED)

# With header-only fmt, every file that formats a string instantiates most of the library. Distributions have no archive
# of it for the agent to link, so it is compiled here once. What must be instantiated depends on the version.
if(fmt_VERSION MATCHES "^9\\.")
  add_library(formatting STATIC cmake/fmt.cc)
  target_include_directories(formatting SYSTEM PUBLIC $<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>)
else()
  add_library(formatting INTERFACE)
  target_link_libraries(formatting INTERFACE fmt::fmt-header-only)
endif()

# simdjson has no archive, so scripts/deps gets its source. Another user may have made a folder of that name.
execute_process(COMMAND sh -c [[folder=${RANKWATCH_TOOLS:-/var/tmp/rankwatch-tools-$(id -u)}; [ -O "$folder" ] && echo "$folder"]]
                OUTPUT_VARIABLE own_tools OUTPUT_STRIP_TRAILING_WHITESPACE)
find_file(SIMDJSON_SOURCE simdjson-${simdjson_VERSION}/simdjson.cpp PATHS ${RANKWATCH_TOOLS} ${own_tools} NO_DEFAULT_PATH
          NO_CMAKE_FIND_ROOT_PATH)
if(SIMDJSON_SOURCE AND NOT RANKWATCH_SANITIZE)
  add_library(json_reading STATIC ${SIMDJSON_SOURCE})
  target_compile_definitions(json_reading PUBLIC $<TARGET_PROPERTY:simdjson::simdjson,INTERFACE_COMPILE_DEFINITIONS>)
  target_compile_options(json_reading PRIVATE -w)
else()
  add_library(json_reading INTERFACE)
  target_link_libraries(json_reading INTERFACE simdjson::simdjson)
endif()

find_package(Boost 1.74 CONFIG REQUIRED COMPONENTS headers)
set(Boost_USE_STATIC_LIBS ON)
add_library(boost_process INTERFACE)
if(Boost_VERSION VERSION_GREATER_EQUAL 1.86)
  find_package(Boost CONFIG REQUIRED COMPONENTS process)
  target_link_libraries(boost_process INTERFACE Boost::process)
else()
  find_package(Boost CONFIG REQUIRED COMPONENTS filesystem)
  target_link_libraries(boost_process INTERFACE Boost::filesystem)
  # pidfd_open needs Linux 5.3.
  target_compile_definitions(boost_process INTERFACE BOOST_PROCESS_V2_SEPARATE_COMPILATION
                                                     BOOST_PROCESS_V2_DISABLE_PIDFD_OPEN)
endif()
