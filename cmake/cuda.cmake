# What needs the CUDA Toolkit: the self-test's kernels, and the example. Without one the rest builds all the same.
option(RANKWATCH_REQUIRE_CUDA "Fail if there is no CUDA Toolkit" OFF)
find_program(NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATH_SUFFIXES bin PATHS /usr/local/cuda ${RANKWATCH_TOOLS}/cuda)
set(kernels ${PROJECT_BINARY_DIR}/kernels.cc)

if(NOT NVCC)
  if(RANKWATCH_REQUIRE_CUDA)
    message(FATAL_ERROR "There is no nvcc; `scripts/deps --test` gets one where micromamba or conda exists")
  endif()
  message(STATUS "There is no nvcc, so `rankwatch check` will not test GPUs")
  file(CONFIGURE OUTPUT ${kernels} CONTENT "namespace rankwatch { extern const char* const kKernels = \"\"; }\n")
else()
  file(REAL_PATH ${NVCC} real_nvcc)
  cmake_path(GET real_nvcc PARENT_PATH cuda_programs)
  cmake_path(GET cuda_programs PARENT_PATH cuda_root)
  set(source ${PROJECT_SOURCE_DIR}/agent/probes/check/kernels.cu)
  if(NOT CMAKE_CROSSCOMPILING)  # PTX is the same for every host, and nvcc has the headers only of its own
    set(host_compiler -ccbin ${CMAKE_CXX_COMPILER})
  endif()
  add_custom_command(
    OUTPUT ${kernels}
    COMMAND ${NVCC} ${host_compiler} -arch=compute_75 --ptx -o kernels.ptx ${source}
    COMMAND ${CMAKE_COMMAND} -DPTXAS=${cuda_programs}/ptxas -P ${PROJECT_SOURCE_DIR}/cmake/embed_ptx.cmake
    DEPENDS ${source} ${PROJECT_SOURCE_DIR}/cmake/embed_ptx.cmake
    COMMENT "Compiling the self-test's kernels")

  set(nccl_roots ${cuda_root} ${cuda_root}/targets/x86_64-linux ${cuda_root}/targets/sbsa-linux ${RANKWATCH_TOOLS}/nccl2.26)
  find_path(CUDA_HEADERS cuda.h HINTS ${nccl_roots} PATH_SUFFIXES include)
  find_path(NCCL_HEADERS nccl.h HINTS ${nccl_roots} PATH_SUFFIXES include)
  find_library(NCCL_LIBRARY nccl HINTS ${nccl_roots} PATH_SUFFIXES lib lib64)
  find_library(CUDA_RUNTIME cudart_static HINTS ${nccl_roots} PATH_SUFFIXES lib lib64)
  if(NCCL_HEADERS AND NCCL_LIBRARY AND CUDA_RUNTIME)
    set(source ${PROJECT_SOURCE_DIR}/examples/allreduce.cu)
    add_custom_command(
      OUTPUT allreduce.o
      COMMAND ${NVCC} -ccbin ${CMAKE_CXX_COMPILER} -std=c++17 -g -arch=sm_75 -Xcompiler=-fPIE,-Wall
              $<$<BOOL:${RANKWATCH_WERROR}>:--Werror=all-warnings> -I${NCCL_HEADERS} -c -o allreduce.o ${source}
      DEPENDS ${source}
      COMMAND_EXPAND_LISTS)
    add_executable(allreduce ${PROJECT_BINARY_DIR}/allreduce.o)
    set_target_properties(allreduce PROPERTIES LINKER_LANGUAGE CXX RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
    target_link_libraries(allreduce PRIVATE ${NCCL_LIBRARY} ${CUDA_RUNTIME} Threads::Threads dl rt)
  endif()
endif()
target_sources(agent PRIVATE ${kernels})
