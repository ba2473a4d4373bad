// Runs operators without ONNX Runtime, so that they can be sanitized and emulated alone.
//
//   driver THREADS
//
// It prints the instruction set, and then answers each node on standard input: a line of its name
// and its attributes' names and values, then its tensors. The answer is a line with any error, then
// tensors. Those are a line with their number, and for each a line of its type and shape, and its
// bytes. The type 0 is an input that is left out.
#include <iostream>
#include <iterator>
#include <map>
#include <sstream>
#include <thread>

#include "library.h"
#include "operator.h"

namespace tp::kernels {
namespace {

std::istringstream read_line() {
  std::string line;
  std::getline(std::cin, line);
  return std::istringstream(line);
}

// With memory of exactly its size, so that the sanitizer sees any step outside.
struct Owned {
  Tensor tensor;
  std::vector<char> bytes;

  Owned(Type type, const Shape& shape) : tensor{type, shape} {
    const Index size = type == Type{} ? 0 : bytes_of(type);
    bytes.assign(shape.count() * size, -1);  // as floats, NaN
    tensor.data = bytes.data();
  }
};

class Node : public Attributes, public Call {
 public:
  explicit Node(Index threads) : threads_(threads) {
    std::istringstream line = read_line();
    line >> name_;
    for (std::string key; line >> key;) line >> attributes_[key];
    size_t count = 0;
    for (read_line() >> count; inputs_.size() < count;) {
      line = read_line();
      const std::vector<Index> fields{std::istream_iterator<Index>(line), {}};
      Owned& input = inputs_.emplace_back(static_cast<Type>(fields.at(0)),
                                          Shape(fields.data() + 1, fields.size() - 1));
      std::cin.read(input.bytes.data(), input.bytes.size());
    }
  }

  void answer() {
    try {
      run();
    } catch (const std::invalid_argument& error) {
      outputs_.clear();
      std::cout << error.what();
    }
    std::cout << '\n' << outputs_.size() << '\n';
    for (const auto& [tensor, bytes] : outputs_) {
      std::cout << static_cast<int>(tensor.type);
      for (size_t axis = 0; axis < tensor.shape.rank(); ++axis)
        std::cout << ' ' << tensor.shape[axis];
      (std::cout << '\n').write(bytes.data(), bytes.size());
    }
    std::cout.flush();
  }

  Index integer(const char* name) const override { return attributes_.at(name); }
  float real(const char* name) const override { return attributes_.at(name); }
  Tensor input(size_t i) const override {
    return i < inputs_.size() ? inputs_[i].tensor : Tensor{};
  }

 private:
  void run() {
    for (const Operator& each : all_operators()) {
      const std::vector<std::string> names = each.names();
      if (std::count(names.begin(), names.end(), name_) == 0) continue;
      output_types_ = each.outputs;
      return each.make(name_, *this)(*this);
    }
    require(false, "there is no such operator");
  }

  void* allocate(size_t index, const Shape& shape) override {
    require(index == outputs_.size(), "outputs are made in order");
    return outputs_.emplace_back(output_types_.at(index), shape).tensor.data;
  }

  // Backwards and interleaved, which is as unlike ONNX Runtime's order as can be.
  void share(Index count, const std::function<void(Index)>& task) override {
    const auto work = [&](Index thread) {
      for (Index i = count - 1 - thread; i >= 0; i -= threads_) task(i);
    };
    std::vector<std::thread> others;
    for (Index thread = 1; thread < threads_; ++thread) others.emplace_back(work, thread);
    work(0);
    for (std::thread& other : others) other.join();
  }

  Index threads_;
  std::string name_;
  std::map<std::string, double> attributes_;
  std::vector<Owned> inputs_, outputs_;
  std::vector<Type> output_types_;
};

}  // namespace
}  // namespace tp::kernels

int main(int, char** arguments) {
  const char* chosen = TalkportInstructionSet();
  std::cout << (chosen ? chosen : "none") << std::endl;
  while (std::cin.peek() != EOF) tp::kernels::Node(std::stoi(arguments[1])).answer();
}
