# The virtual GPU's libraries. README.md says what they do. None is installed.
set(environment ${RANKWATCH_TOOLS}/cuda-torch)
set(cuda ${RANKWATCH_TOOLS}/cuda-headers/targets/x86_64-linux)
if(NOT EXISTS ${environment}/.packages OR NOT EXISTS ${RANKWATCH_TOOLS}/cuda-headers/.packages)
  if(RANKWATCH_REQUIRE_CUDA)
    message(FATAL_ERROR "The virtual GPU needs the CUDA build of PyTorch; `scripts/deps --test` gets it")
  endif()
  return()
endif()

# Sibling calls would drop the frames that name a wait.
add_compile_options(-O1 -fno-optimize-sibling-calls "SHELL:-idirafter ${environment}/include")
include_directories(SYSTEM ${cuda}/include)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_SKIP_BUILD_RPATH ON)

# Writes NAME-fillers.c, in which each function of the real library returns `result`.
function(fillers name real pattern result)
  add_custom_command(OUTPUT ${name}-fillers.c DEPENDS fillers ${real} VERBATIM
                     COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/fillers ${real} ${pattern} ${result} ${name}-fillers.c)
  set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/${name}-fillers.c PROPERTIES COMPILE_OPTIONS -O0)
endfunction()
set(nothing "vgpu_does_nothing(__func__)")
set(not_supported 3)
fillers(driver ${cuda}/lib/stubs/libcuda.so ^cu ${nothing})
fillers(nvml ${cuda}/lib/stubs/libnvidia-ml.so ^nvml ${not_supported})
fillers(runtime ${environment}/lib/libcudart.so.12 ^_*cuda ${nothing})
fillers(blas ${environment}/lib/libcublas.so.12 ^cublas ${nothing})
fillers(blas-lt ${environment}/lib/libcublasLt.so.12 ^cublas ${nothing})

# The libraries lie in a folder called lib and have no debug information, or rankwatch would take them for user code.
function(virtual_library name file)
  cmake_path(GET file PARENT_PATH folder)
  cmake_path(GET file FILENAME output)
  add_library(vgpu-${name} SHARED ${ARGN})
  set_target_properties(vgpu-${name} PROPERTIES PREFIX "" SUFFIX "" OUTPUT_NAME ${output} DEFINE_SYMBOL ""
                                                LIBRARY_OUTPUT_DIRECTORY ${parts}/virtual-gpu/lib/${folder})
endfunction()

function(version_script name text)
  file(CONFIGURE OUTPUT ${name}.versions CONTENT "${text}\n")
  target_link_options(vgpu-${name} PRIVATE -Wl,--version-script=${CMAKE_CURRENT_BINARY_DIR}/${name}.versions)
endfunction()

add_library(vgpu-node OBJECT node.cc)
add_library(vgpu-products OBJECT blas.cc)
virtual_library(driver libcuda.so.1 driver.cc device.cc memory.cc driver-fillers.c $<TARGET_OBJECTS:vgpu-node>)
virtual_library(runtime libcudart.so.12 runtime.cc runtime-fillers.c)
virtual_library(blas libcublas.so.12 blas-fillers.c $<TARGET_OBJECTS:vgpu-products>)
virtual_library(blas-lt libcublasLt.so.12 blas-lt-fillers.c $<TARGET_OBJECTS:vgpu-products>)
virtual_library(nccl libvgpu-nccl.so nccl.cc fabric.cc patch.cc work_counters.cc)
target_link_libraries(vgpu-nccl PRIVATE vgpu-runtime vgpu-driver)
foreach(name runtime blas blas-lt)
  target_link_libraries(vgpu-${name} PRIVATE vgpu-driver)
  # PyTorch asks for symbols whose version is the library's name.
  get_target_property(file vgpu-${name} OUTPUT_NAME)
  version_script(${name} "${file} { global: *; };")
endforeach()
# These are preloaded, and without the path they would load the system's libstdc++ before the environment's newer one.
foreach(name driver runtime blas blas-lt nccl)
  target_link_options(vgpu-${name} PRIVATE -s -Wl,--disable-new-dtags)
  set_target_properties(vgpu-${name} PROPERTIES SKIP_BUILD_RPATH OFF BUILD_WITH_INSTALL_RPATH ON
                                                INSTALL_RPATH "$ORIGIN;${environment}/lib")
endforeach()

# The agent loads NVML too, so it has its own folder and needs nothing of the environment.
virtual_library(nvml nvml/libnvidia-ml.so.1 nvml.cc nvml-fillers.c $<TARGET_OBJECTS:vgpu-node>)
version_script(nvml "{ global: nvml*; local: *; };")
target_link_options(vgpu-nvml PRIVATE -static-libstdc++ -static-libgcc)

add_custom_target(virtual-gpu)
add_dependencies(virtual-gpu vgpu-nccl vgpu-blas vgpu-blas-lt vgpu-nvml)
