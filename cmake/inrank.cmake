# The library that is preloaded into ranks. It runs under the job's own C library, however old, so it is linked against
# empty stand-ins: it then names the libraries that it needs, but no symbol versions.
set(stand_ins ${PROJECT_BINARY_DIR}/stand-ins)
file(CONFIGURE OUTPUT ${stand_ins}/empty.c CONTENT "")
file(GLOB inrank_sources CONFIGURE_DEPENDS agent/inrank/*.c)
add_library(inrank SHARED ${inrank_sources})
set_target_properties(inrank PROPERTIES OUTPUT_NAME rankwatch-inrank C_VISIBILITY_PRESET hidden SKIP_BUILD_RPATH ON)
target_include_directories(inrank PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(inrank PRIVATE _GNU_SOURCE)
target_compile_options(inrank PRIVATE -U_FORTIFY_SOURCE -fno-stack-protector)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  target_compile_options(inrank PRIVATE -mbranch-protection=none -mno-outline-atomics)  # those would need libgcc
else()
  target_compile_options(inrank PRIVATE -fcf-protection=none)
endif()
target_link_options(inrank PRIVATE -nostdlib -Wl,--no-as-needed -Wl,-z,now -Wl,-z,noexecstack)

foreach(soname libc.so.6 libdl.so.2 libpthread.so.0)
  add_custom_command(OUTPUT ${stand_ins}/${soname} COMMAND ${CMAKE_C_COMPILER} -shared -nostdlib -Wl,-soname,${soname} -o
                                                           ${stand_ins}/${soname} ${stand_ins}/empty.c)
  target_sources(inrank PRIVATE ${stand_ins}/${soname})
  target_link_options(inrank PRIVATE ${stand_ins}/${soname})
endforeach()
