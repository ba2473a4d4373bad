// The small interface between the frame loop and a back end. An engine owns every buffer, and is
// not thread-safe. The talker has a batch of rows, each with its own state and KV cache. The codec
// has one row, which its streams take in turn.
#pragma once

#include <memory>
#include <tuple>

#include "engines/bundle.h"

namespace tp {

struct Rows {
  int first, count;
};

// Some graphs, bound to some rows and one length. Fill the inputs, run, and take the outputs before
// the next call.
class Call {
 public:
  virtual ~Call() = default;
  virtual void run() = 0;
  // A copy of any buffer, such as the logits. Too slow for every frame on a device.
  virtual Array read(const std::string& name) = 0;

  Rows rows() const { return rows_; }
  // Sets a row of a host input, if these graphs have it. Zeros follow `values` to the row's end.
  template <class Vector>
  void put(const std::string& name, int row, const Vector& values) {
    put_bytes(name, {row, 1}, values.data(), values.size() * sizeof values[0]);
  }
  // The first `count` values in a row of a host output.
  template <class Vector>
  Vector get(const std::string& name, int row, size_t count) const {
    Vector values(count);
    get_bytes(name, row, values.data(), count * sizeof values[0]);
    return values;
  }

 protected:
  struct Memory {
    char* data;
    size_t size;
  };
  std::map<std::string, Memory> host_;

 private:
  friend class Engine;

  Memory part(const std::string& name, Rows rows) const;
  void put_bytes(const std::string& name, Rows rows, const void* values, size_t size);
  void get_bytes(const std::string& name, int row, void* values, size_t size) const;

  Rows rows_{};
};

class Engine {
 public:
  virtual ~Engine() = default;

  int rows() const { return rows_; }
  // Whether a row's results are the same to the bit in any call.
  bool batch_invariant() const { return batch_invariant_; }

  // A call that runs `graphs` in order. `slots` has the KV slots that each of its rows holds after
  // it. It may cover other rows too, which the caller must mark as idle.
  Call& bind(const Names& graphs, const std::map<int, int64_t>& slots, int64_t length);
  // It may be longer than `length`. The codec goes on from `state`, or from zeros if that is empty.
  // The state stays in the engine until another stream's is given, and is then copied back.
  Call& bind_codec(const std::shared_ptr<Arrays>& state, int64_t length);

  // Zeroes a row of a graph's state or of its cache.
  void clear(const std::string& graph, int row, Role role);
  Arrays read_state(const std::string& graph, int row);
  void write_state(const std::string& graph, int row, const Arrays& state);
  // The start of a row's KV cache, which any row can be given.
  std::string read_cache(int row, int64_t slots);
  void write_cache(int row, int64_t slots, const std::string& bytes);

 protected:
  Engine(const Manifest& manifest, int rows, bool batch_invariant)
      : manifest_(manifest), rows_(rows), batch_invariant_(batch_invariant) {}
  virtual int64_t padded_chunk(int64_t length) const { return length; }
  virtual Rows covering(Rows wanted) const { return wanted; }
  virtual std::unique_ptr<Call> make_call(const Names& graphs, int first_row, Extent extent) = 0;
  // These are for state and cache buffers. A copy is done when it returns.
  virtual char* buffer(const std::string& name) = 0;
  virtual void zero(char* address, size_t size) = 0;
  virtual void copy(char* to, const char* from, size_t size) = 0;

  const Manifest& manifest_;
  // They use a subclass's sessions and buffers, so its destructor drops them first.
  std::map<std::pair<Names, std::array<int64_t, 5>>, std::unique_ptr<Call>> calls_;

 private:
  Call& find_call(const Names& graphs, int first_row, Extent extent);
  void describe_pages(Call& call, const std::map<int, int64_t>& slots, Extent extent) const;
  char* row_of(const TensorSpec& spec, int row);
  std::vector<std::pair<char*, size_t>> cache_spans(int row, int64_t slots);

  int rows_;
  bool batch_invariant_;
  std::weak_ptr<Arrays> in_codec_;
};

// Where a row starts in a tensor's buffer. It is 0 for those that hold only the latest call's rows.
int64_t row_offset(const Manifest& manifest, const TensorSpec& spec, int row);
// What a buffer must hold for any call of `graph`.
int64_t largest_bytes(const Manifest& manifest, const std::string& graph, const TensorSpec& spec,
                      int rows);

// The back end that the bundle was exported for, and never another. The bundle must outlive it.
std::unique_ptr<Engine> open_engine(const Bundle& bundle, const talkport_load_options& options,
                                    const Warn& warn);

}  // namespace tp
