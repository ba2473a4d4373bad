// What an operator sees of its host, which is ONNX Runtime or the tests' driver.
//
// Each operator is specified by the ONNX function of the same name, in exporter/kernels/. Work is
// shared out so that every number is computed in one fixed order, whatever the batch and threads.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "routines.h"

namespace tp::kernels {

enum class Type {
  kAny = 0,
  kFloat = 1,
  kUint8 = 2,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7
};  // as ONNX numbers them

constexpr Type kAny = Type::kAny, kFloat = Type::kFloat, kInt32 = Type::kInt32;

constexpr Index bytes_of(Type type) {
  return type == Type::kUint8 ? 1 : type == Type::kInt16 ? 2 : type == Type::kInt64 ? 8 : 4;
}

inline void require(bool holds, const char* what) {
  if (!holds) throw std::invalid_argument(what);
}

class Shape {
 public:
  static constexpr size_t kMostAxes = 8;
  static constexpr Index kAny = -1;

  Shape() = default;
  Shape(std::initializer_list<Index> sizes) : Shape(sizes.begin(), sizes.size()) {}
  Shape(const Index* sizes, size_t rank) : rank_(rank) {
    require(rank <= kMostAxes, "a tensor has too many axes");
    std::copy_n(sizes, rank, sizes_.begin());
  }

  size_t rank() const { return rank_; }
  const Index* data() const { return sizes_.data(); }
  // A negative axis counts from the end.
  Index operator[](int axis) const { return sizes_[place(axis)]; }
  Index& operator[](int axis) { return sizes_[place(axis)]; }

  Index count() const {
    Index product = 1;
    for (size_t axis = 0; axis < rank_; ++axis) product *= sizes_[axis];
    return product;
  }

  bool matches(const Shape& wanted) const {
    return std::equal(data(), data() + rank_, wanted.data(), wanted.data() + wanted.rank_,
                      [](Index size, Index other) { return other == kAny || size == other; });
  }

 private:
  size_t place(int axis) const {
    const size_t index = axis < 0 ? rank_ + axis : axis;
    require(index < rank_, "a tensor has too few axes");
    return index;
  }

  std::array<Index, kMostAxes> sizes_{};
  size_t rank_ = 0;
};

template <class T>
constexpr Type kTypeOf = std::is_same_v<T, float>     ? Type::kFloat
                         : std::is_same_v<T, uint8_t> ? Type::kUint8
                         : std::is_same_v<T, int16_t> ? Type::kInt16
                         : std::is_same_v<T, int32_t> ? Type::kInt32
                                                      : Type::kInt64;

struct Tensor {
  Type type{};  // zero for an optional input that was left out
  Shape shape;
  void* data = nullptr;

  explicit operator bool() const { return type != Type{}; }

  // The only way to an input's values, so that a wrong graph is an error and never a wild read.
  template <class T>
  const T* as(const Shape& wanted) const {
    require(type == kTypeOf<T>, "an input has the wrong type");
    require(shape.matches(wanted), "an input has the wrong shape");
    return static_cast<const T*>(data);
  }

  template <class T>
  const T* as_optional(const Shape& wanted) const {
    return *this ? as<T>(wanted) : nullptr;
  }
};

class Attributes {
 public:
  virtual ~Attributes() = default;
  virtual Index integer(const char* name) const = 0;
  virtual float real(const char* name) const = 0;

  Index count(const char* name) const {
    const Index value = integer(name);
    require(value > 0 && value <= INT32_MAX, "an attribute is out of range");
    return value;
  }
};

// One run of one node.
class Call {
 public:
  virtual ~Call() = default;
  virtual Tensor input(size_t index) const = 0;

  // Its memory may be that of the input that it replaces.
  template <class T>
  T* output(size_t index, const Shape& shape) {
    return static_cast<T*>(allocate(index, shape));
  }

  // Calls `task` with each number below `count`. A thread tends to get neighbouring ones.
  template <class Task>
  void parallel(Index count, const Task& task) {
    if (count == 1) task(0);
    if (count > 1) share(count, std::cref(task));
  }

  // The next tasks will read these weights from end to end.
  virtual void announce(const void* /*weights*/, Index /*bytes*/) {}

 private:
  virtual void* allocate(size_t index, const Shape& shape) = 0;
  virtual void share(Index count, const std::function<void(Index)>& task) = 0;
};

using Kernel = std::function<void(Call&)>;

// An ONNX function cannot ask which inputs it has, so each combination has a name of its own.
struct Operator {
  std::vector<std::vector<std::string>> name_parts;  // a name has one of each, in order
  size_t required_inputs;
  std::vector<Type> inputs, outputs;
  Kernel (*make)(const std::string& name, const Attributes& attributes);

  std::vector<std::string> names() const {
    std::vector<std::string> starts{""};
    for (const auto& choices : name_parts) {
      std::vector<std::string> longer;
      for (const auto& start : starts) {
        for (const auto& choice : choices) longer.push_back(start + choice);
      }
      starts = std::move(longer);
    }
    return starts;
  }
};

inline bool has_part(const std::string& name, const char* part) {
  return name.find(part) != std::string::npos;
}

Operator attention_operator();
Operator convolution_operator();
Operator experts_operator();
Operator linear_operator();
Operator sample_operator();
Operator window_attention_operator();

inline std::vector<Operator> all_operators() {
  return {attention_operator(), convolution_operator(), experts_operator(),
          linear_operator(),    sample_operator(),      window_attention_operator()};
}

constexpr Index divide_up(Index count, Index size) { return (count + size - 1) / size; }

// Memory that is kept from call to call. Declare it thread_local, and share only its pointers.
template <class T>
class Scratch {
 public:
  T* reserve(Index count) {
    if (count > capacity_) {
      lines_.reset(new Line[divide_up(count * sizeof(T), sizeof(Line))]);
      capacity_ = count;
    }
    return reinterpret_cast<T*>(lines_.get());
  }

 private:
  struct alignas(64) Line {
    char bytes[64];
  };
  std::unique_ptr<Line[]> lines_;
  Index capacity_ = 0;
};

}  // namespace tp::kernels
