// Describes tensors and arrays by their shape, type and device, as in "Tensor[4, 512] float32 cuda:0".
//
// It reads only their descriptions in host memory, and the value of a lone number that is there too.
#pragma once

#include "agent/probes/python/python_objects.h"

namespace rankwatch {

// Each gives an empty text if the object is not laid out as expected.
std::string describe_torch_tensor(const PythonObjects& objects, Address tensor);
std::string describe_numpy_array(const PythonObjects& objects, Address array);
std::string describe_jax_array(const PythonObjects& objects, Address array);

// `type` is NumPy's or PyTorch's name for it, such as "float32". Empty for a type that is not read.
std::string describe_number(const Memory& memory, Address address, std::string_view type);
// As Python's repr.
std::string describe_float(double value);

}  // namespace rankwatch
