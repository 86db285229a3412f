#include "agent/probes/python/python_arrays.h"

#include <algorithm>
#include <array>

#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr Address kMostDimensions = 16;
constexpr Address kInlineDimensions = 5;
constexpr Address kTensorBytes = 256;

// By their numbers in c10::ScalarType and c10::DeviceType.
constexpr auto kTorchTypes = std::to_array<std::string_view>({"uint8",           "int8",
                                                              "int16",           "int32",
                                                              "int64",           "float16",
                                                              "float32",         "float64",
                                                              "complex32",       "complex64",
                                                              "complex128",      "bool",
                                                              "qint8",           "quint8",
                                                              "qint32",          "bfloat16",
                                                              "quint4x2",        "quint2x4",
                                                              "bits1x8",         "bits2x4",
                                                              "bits4x2",         "bits8",
                                                              "bits16",          "float8_e5m2",
                                                              "float8_e4m3fn",   "float8_e5m2fnuz",
                                                              "float8_e4m3fnuz", "uint16",
                                                              "uint32",          "uint64"});
constexpr auto kTorchDevices =
    std::to_array<std::string_view>({"cpu", "cuda", "mkldnn", "opengl", "opencl", "ideep", "hip", "fpga", "maia", "xla",
                                     "vulkan", "metal", "xpu", "mps", "meta", "hpu"});

std::string shape_text(const std::vector<std::int64_t>& sizes) {
  Strings texts;
  for (const auto size : sizes) texts.push_back(std::to_string(size));
  return "[" + join(texts, ", ") + "]";
}

std::vector<std::int64_t> sizes_at(const Memory& memory, Address address, Address count) {
  std::vector<std::int64_t> sizes;
  for (Address index = 0; index < std::min(count, kMostDimensions); ++index)
    sizes.push_back(memory.read<std::int64_t>(address + index * sizeof(Address)).value_or(-1));
  return sizes;
}

// "float32" for NumPy's dtype of that name.
std::string name_of_dtype(const PythonObjects& objects, Address dtype) {
  const auto name = objects.name_of_type(objects.word(dtype, 0));
  return name.substr(name.find('.') + 1);
}

// A c10::TensorImpl points back at its Python object. Behind that pointer are the number of dimensions, ten words for
// sizes and strides, the offset in the storage, the number of elements, the type and the device.
std::string describe_tensor_impl(const PythonObjects& objects, Address tensor, Address impl) {
  const auto& memory = objects.memory();
  const auto bytes = memory.bytes(impl, kTensorBytes);
  Address at = 0;
  while (at < bytes.size() && (pointer_at(bytes, at) & ~Address{1}) != tensor) at += sizeof(Address);
  const auto word = [&](Address index) { return pointer_at(bytes, at + index * sizeof(Address)); };
  const auto dimensions = word(1);
  if (at + 15 * sizeof(Address) > bytes.size() || dimensions > kMostDimensions) return {};
  const auto sizes =
      sizes_at(memory, dimensions <= kInlineDimensions ? impl + at + 2 * sizeof(Address) : word(2), dimensions);
  Address elements = 1;
  for (const auto size : sizes) elements *= size;
  const auto type = word(14) & 0xFFFFU;
  const auto device = word(14) >> 16U & 0xFFU;
  const auto index = static_cast<std::int8_t>(word(14) >> 24U);
  if (elements != word(13) || type >= kTorchTypes.size() || device >= kTorchDevices.size()) return {};
  auto text = strf("{}{} {} {}", objects.name_of_type(objects.type_of(tensor)), shape_text(sizes), kTorchTypes[type],
                   kTorchDevices[device]);
  if (index >= 0) text += strf(":{}", static_cast<int>(index));
  if (device != 0 || elements != 1 || word(12) != 0) return text;
  // The third word of a TensorImpl is its storage, and the third word of that is its data.
  const auto data = memory.pointer(pointer_at(bytes, 2 * sizeof(Address)) + 2 * sizeof(Address));
  const auto number = describe_number(memory, data, kTorchTypes[type]);
  return number.empty() ? text : text + " = " + number;
}

template <typename Number>
std::string number_at(const Memory& memory, Address address) {
  const auto number = memory.read<Number>(address);
  if (!number) return {};
  if constexpr (std::is_same_v<Number, double>) return describe_float(*number);
  return strf("{}", *number);
}

}  // namespace

std::string describe_float(double value) {
  const auto text = strf("{}", value);
  if (text == "-nan") return "nan";
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

std::string describe_number(const Memory& memory, Address address, std::string_view type) {
  if (type == "float64") return number_at<double>(memory, address);
  if (type == "int64") return number_at<std::int64_t>(memory, address);
  if (type == "int32") return number_at<std::int32_t>(memory, address);
  if (type == "uint8") return number_at<std::uint8_t>(memory, address);
  if (type == "float32") {
    const auto text = number_at<float>(memory, address);
    return text.empty() ? text : describe_float(std::strtod(text.c_str(), nullptr));
  }
  const auto flag = type == "bool" || type == "bool_" ? memory.read<std::uint8_t>(address) : std::nullopt;
  return !flag ? "" : *flag != 0 ? "True" : "False";
}

// Up to PyTorch 2.9, the pointer to the TensorImpl has a flag in front of it.
std::string describe_torch_tensor(const PythonObjects& objects, Address tensor) {
  const auto text = describe_tensor_impl(objects, tensor, objects.word(tensor, 0));
  return text.empty() ? describe_tensor_impl(objects, tensor, objects.word(tensor, 1)) : text;
}

// An ndarray has its data, number of dimensions, sizes, strides, base and dtype.
std::string describe_numpy_array(const PythonObjects& objects, Address array) {
  const auto dimensions = objects.word(array, 1) & 0xFFFFFFFFU;
  const auto type = name_of_dtype(objects, objects.word(array, 5));
  if (dimensions > kMostDimensions || type.empty()) return {};
  return strf("ndarray{} {}", shape_text(sizes_at(objects.memory(), objects.word(array, 2), dimensions)), type);
}

// One of the first members of a JAX array is its ShapedArray.
std::string describe_jax_array(const PythonObjects& objects, Address array) {
  constexpr int kFirstMembers = 8;
  for (int index = 0; index < kFirstMembers; ++index) {
    const auto member = objects.word(array, index);
    if (!objects.has_type(member, "ShapedArray")) continue;
    std::vector<std::int64_t> sizes;
    std::string type;
    for (const auto& [name, value] : objects.attributes(member, kMostDimensions)) {
      if (name == "dtype") type = name_of_dtype(objects, value);
      for (const auto size : name == "shape" ? objects.tuple_elements(value, kMostDimensions) : std::vector<Address>{})
        sizes.push_back(objects.integer(size).value_or(-1));
    }
    return strf("Array{} {}", shape_text(sizes), type);
  }
  return {};
}

}  // namespace rankwatch
