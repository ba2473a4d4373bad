// What has been pushed into a stream and not yet taken. Any thread may use it.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <string>

namespace tp {

class Inbox {
 public:
  struct Item {
    enum Kind { kText, kFlush, kEnd } kind;
    std::string text;
  };

  static double now();  // in seconds, on a steady clock

  // Bytes that may end inside a character. If they are not UTF-8, this throws, and adds
  // neither them nor the start of a character that they should have ended.
  void add_text(std::string_view bytes);
  void flush();
  void finish();
  void close();  // nothing more is kept, and nobody waits

  bool closed() const;
  bool empty() const;
  std::optional<Item> take();
  // False if there is still nothing to take at the `deadline`. Once the reader has gone without
  // words for `idle_timeout` seconds, over any number of calls, that counts as a flush.
  bool wait(double deadline, double idle_timeout);

 private:
  void put(Item item);

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Item> items_;
  std::string cut_character_;
  std::optional<double> wanted_at_;
  bool finished_ = false, closed_ = false;
};

}  // namespace tp
