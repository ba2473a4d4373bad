// NumPy's .npy and .npz, and safetensors. Failures are Malformed.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "formats/json.h"

namespace tp {

using Floats = std::vector<float>;
using Ints = std::vector<int32_t>;
using Shape = std::vector<int64_t>;

enum class DType { kFloat32, kFloat16, kBFloat16, kInt32 };

// Refuses a size that no machine holds, so that sums and products of sizes cannot overflow.
int64_t byte_count(DType dtype, const Shape& shape);

struct Array {
  DType dtype;
  Shape shape;
  std::string bytes;  // little-endian, and as many as the shape needs

  Floats floats() const;  // of float32 or float16
  Ints ints() const;
};

using Arrays = std::map<std::string, Array>;

struct NpyHeader {
  DType dtype;
  Shape shape;
  int64_t size;  // the data starts here
};

constexpr int64_t kLongestNpyHeader = 10 + 65535;

NpyHeader parse_npy_header(std::string_view bytes);

// As `numpy.savez` writes it to a file: not compressed.
Arrays parse_npz(std::string_view bytes);

struct Safetensors {
  Json metadata;
  Arrays arrays;
};

Safetensors parse_safetensors(std::string_view bytes);
std::string encode_safetensors(const std::map<std::string, std::string>& metadata,
                               const Arrays& arrays);

template <class Vector>
void append(Vector& to, const Vector& more) {
  to.insert(to.end(), more.begin(), more.end());
}

// Rows `first` up to `last` of a matrix, as far as it has them.
template <class Vector>
Vector rows_of(const Vector& matrix, size_t width, size_t first, size_t last) {
  const auto at = [&](size_t row) {
    return matrix.begin() + std::min(row, matrix.size() / width) * width;
  };
  return Vector(at(first), at(last));
}

template <class Vector>
Array array_of(DType dtype, Shape shape, const Vector& values) {
  const auto* bytes = reinterpret_cast<const char*>(values.data());
  return {dtype, std::move(shape), {bytes, bytes + values.size() * sizeof values[0]}};
}

}  // namespace tp
