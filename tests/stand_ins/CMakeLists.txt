# Stand-ins for what a machine without a GPU lacks, built against NVIDIA's own headers. None is installed.
find_path(NVML_HEADERS nvml.h HINTS ${RANKWATCH_TOOLS}/nvml/targets/x86_64-linux/include ${CUDA_HEADERS})
if(NOT TARGET allreduce OR NOT NVML_HEADERS)
  if(RANKWATCH_REQUIRE_CUDA)
    message(FATAL_ERROR "The tests need nccl.h, libnccl and nvml.h; `scripts/deps --test` gets them")
  endif()
  return()
endif()

function(stand_in source file)
  cmake_path(GET file PARENT_PATH folder)
  cmake_path(GET file FILENAME name)
  add_library(stand-in-${source} SHARED ${source}.cc)
  set_target_properties(stand-in-${source} PROPERTIES PREFIX "" SUFFIX "" OUTPUT_NAME ${name} SKIP_BUILD_RPATH ON
                                                      LIBRARY_OUTPUT_DIRECTORY ${parts}/${folder})
  target_include_directories(stand-in-${source} PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(stand-in-${source} SYSTEM PRIVATE ${NVML_HEADERS} ${CUDA_HEADERS} ${NCCL_HEADERS})
  target_compile_options(stand-in-${source} PRIVATE -Wno-deprecated-declarations)
endfunction()

stand_in(nvml driver/libnvidia-ml.so.1)
stand_in(cuda_driver driver/libcuda.so.1)
stand_in(cuda_runtime driver/libcudart-stand-in.so)
stand_in(nccl nccl/libnccl.so.2)
target_link_libraries(stand-in-cuda_runtime PRIVATE stand-in-cuda_driver)

# The example, with the real libnccl and no GPU.
add_executable(allreduce-without-gpu ${PROJECT_BINARY_DIR}/allreduce.o)
add_dependencies(allreduce-without-gpu allreduce)
set_source_files_properties(${PROJECT_BINARY_DIR}/allreduce.o PROPERTIES GENERATED ON)
set_target_properties(allreduce-without-gpu PROPERTIES LINKER_LANGUAGE CXX OUTPUT_NAME allreduce SKIP_BUILD_RPATH ON
                                                       RUNTIME_OUTPUT_DIRECTORY ${parts})
target_link_libraries(allreduce-without-gpu PRIVATE stand-in-cuda_runtime stand-in-cuda_driver ${NCCL_LIBRARY})
cmake_path(GET NCCL_LIBRARY PARENT_PATH nccl_folder)
file(CONFIGURE OUTPUT ${parts}/installed-nccl CONTENT ${nccl_folder})
