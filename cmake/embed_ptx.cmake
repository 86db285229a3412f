# Turns kernels.ptx into kernels.cc.
#
# A driver refuses PTX that claims a version newer than its own. The kernels use nothing new, so they claim that of
# CUDA 10 and the V100, and PTXAS proves that they keep to it.
file(READ kernels.ptx ptx)
string(REGEX REPLACE "\n\\.version [0-9.]+" "\n.version 6.3" ptx "${ptx}")
string(REGEX REPLACE "\n\\.target sm_[0-9]+" "\n.target sm_70" ptx "${ptx}")
file(WRITE kernels.ptx "${ptx}")
execute_process(COMMAND ${PTXAS} -arch=sm_80 -o kernels.cubin kernels.ptx COMMAND_ERROR_IS_FATAL ANY)
file(WRITE kernels.cc "namespace rankwatch { extern const char* const kKernels = R\"ptx(${ptx})ptx\"; }\n")
