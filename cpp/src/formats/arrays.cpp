#include "formats/arrays.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>

#include "errors.h"

namespace tp {
namespace {

constexpr int64_t kMaxBytes = std::min<uint64_t>(uint64_t{1} << 40, SIZE_MAX / 2);

// Takes `count` bytes off the front.
std::string_view take(std::string_view& bytes, uint64_t count) {
  if (count > bytes.size()) throw Malformed{"it is cut off"};
  const std::string_view front = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return front;
}

template <class T>
T take_number(std::string_view& bytes) {
  T number;
  std::memcpy(&number, take(bytes, sizeof number).data(), sizeof number);
  return number;
}

template <class T>
std::vector<T> numbers_of(const std::string& bytes) {
  std::vector<T> numbers(bytes.size() / sizeof(T));
  std::copy(bytes.begin(), bytes.end(), reinterpret_cast<char*>(numbers.data()));
  return numbers;
}

float widen(uint16_t half) {
  const int exponent = half >> 10 & 31, fraction = half & 1023;
  float size = exponent ? (1024 + fraction) * static_cast<float>(1 << exponent) * 0x1p-25f
                        : fraction * 0x1p-24f;
  if (exponent == 31) size = fraction ? NAN : INFINITY;
  return half >> 15 ? -size : size;
}

// What stands between `before` and `after` in a .npy header.
std::string_view entry(std::string_view header, std::string_view before, char after) {
  const size_t start = header.find(before);
  if (start == header.npos) throw Malformed{"its header has no ", before};
  header.remove_prefix(start + before.size());
  return header.substr(0, header.find(after));
}

DType type_named(std::string_view name) {
  if (name == "<f4" || name == "F32") return DType::kFloat32;
  if (name == "<f2" || name == "F16") return DType::kFloat16;
  if (name == "<i4" || name == "I32") return DType::kInt32;
  throw Malformed{"it holds a type other than float32, float16 and int32"};
}

}  // namespace

int64_t byte_count(DType dtype, const Shape& shape) {
  int64_t bytes = dtype == DType::kFloat16 || dtype == DType::kBFloat16 ? 2 : 4;
  for (const int64_t axis : shape) {
    if (axis < 0 || (axis > 0 && bytes > kMaxBytes / axis)) {
      throw Malformed{"a tensor has an impossible size"};
    }
    bytes *= axis;
  }
  return bytes;
}

Floats Array::floats() const {
  if (dtype == DType::kFloat32) return numbers_of<float>(bytes);
  if (dtype != DType::kFloat16) throw Malformed{"an array is not of floats"};
  const auto halves = numbers_of<uint16_t>(bytes);
  Floats wide(halves.size());
  std::transform(halves.begin(), halves.end(), wide.begin(), widen);
  return wide;
}

Ints Array::ints() const {
  if (dtype != DType::kInt32) throw Malformed{"an array is not of int32"};
  return numbers_of<int32_t>(bytes);
}

NpyHeader parse_npy_header(std::string_view bytes) {
  if (take(bytes, 8).substr(0, 7) != "\x93NUMPY\x01") throw Malformed{"it is not a NumPy array"};
  const auto length = take_number<uint16_t>(bytes);
  const std::string_view header = take(bytes, length);
  if (entry(header, "'fortran_order': ", ',') != "False") throw Malformed{"it is in column order"};
  Shape shape;
  for (std::string_view axes = entry(header, "'shape': (", ')'); !axes.empty();) {
    const char* end = axes.data() + axes.size();
    const auto [rest, error] = std::from_chars(axes.data(), end, shape.emplace_back());
    if (error != std::errc()) throw Malformed{"its shape is not a list of numbers"};
    axes.remove_prefix(std::min(axes.find_first_not_of(", ", rest - axes.data()), axes.size()));
  }
  return {type_named(entry(header, "'descr': '", '\'')), shape, 10 + length};
}

Arrays parse_npz(std::string_view bytes) {
  Arrays arrays;
  // Each member has a zip header, and then says itself how long it is.
  while (take(bytes, 26).substr(0, 4) == "PK\3\4") {
    const auto name_length = take_number<uint16_t>(bytes);
    const auto extra_length = take_number<uint16_t>(bytes);
    const std::string_view name = take(bytes, name_length);
    take(bytes, extra_length);
    const NpyHeader header = parse_npy_header(bytes);
    take(bytes, header.size);
    const std::string_view data = take(bytes, byte_count(header.dtype, header.shape));
    arrays.emplace(name.substr(0, name.rfind(".npy")),
                   Array{header.dtype, header.shape, std::string(data)});
  }
  return arrays;
}

Safetensors parse_safetensors(std::string_view bytes) {
  const auto header_length = take_number<uint64_t>(bytes);
  const Json header = Json::parse(take(bytes, header_length));
  Safetensors file{header["__metadata__"], {}};
  int64_t unclaimed = bytes.size();
  for (const Json& tensor : header.fields()) {
    if (tensor.name() == "__metadata__") continue;
    Array array{type_named(tensor["dtype"].text()), {}, {}};
    for (const Json& axis : tensor["shape"].items())
      array.shape.push_back(axis.integer(0, INT32_MAX));
    const int64_t size = byte_count(array.dtype, array.shape), end = bytes.size();
    const auto offsets = tensor["data_offsets"].items();
    if (offsets.size() != 2 || offsets[1].integer(0, end) - offsets[0].integer(0, end) != size ||
        (unclaimed -= size) < 0) {
      throw Malformed{"a tensor's bytes do not fit its shape"};
    }
    array.bytes = bytes.substr(offsets[0].integer(0, end), size);
    file.arrays.emplace(tensor.name(), std::move(array));
  }
  if (unclaimed) throw Malformed{"it has bytes that belong to no tensor"};
  return file;
}

std::string encode_safetensors(const std::map<std::string, std::string>& metadata,
                               const Arrays& arrays) {
  constexpr const char* kTypeNames[] = {"F32", "F16", "BF16", "I32"};
  std::string fields, tensors, data;
  for (const auto& [key, value] : metadata)
    fields += (fields.empty() ? "" : ",") + Json::quote(key) + ":" + Json::quote(value);
  for (const auto& [name, array] : arrays) {
    std::string shape;
    for (const int64_t axis : array.shape) shape += join({shape.empty() ? "" : ",", axis});
    tensors +=
        join({",", Json::quote(name), ":{\"dtype\":\"", kTypeNames[static_cast<int>(array.dtype)],
              "\",\"shape\":[", shape, "],\"data_offsets\":[", data.size(), ",",
              data.size() + array.bytes.size(), "]}"});
    data += array.bytes;
  }
  std::string header = "{\"__metadata__\":{" + fields + "}" + tensors + "}";
  header.resize((header.size() + 7) / 8 * 8, ' ');  // which aligns the data
  const uint64_t size = header.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) + header + data;
}

}  // namespace tp
