#include "runtime/text/inbox.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "errors.h"
#include "runtime/text/cleaning.h"
#include "runtime/text/unicode.h"

namespace tp {

namespace {

constexpr size_t kLongestItem = 1024;  // characters, so that a reader can stop between two

}  // namespace

double Inbox::now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void Inbox::add_text(std::string_view bytes) {
  const std::lock_guard lock(mutex_);
  if (finished_) throw input_error({"This stream's text is finished. Open another to say more."});
  // No character has more than 4 bytes, so this much is enough to be refused.
  const std::string joined =
      std::exchange(cut_character_, {}) + std::string(bytes.substr(0, 4 * kMaxCharacters + 8));
  const size_t whole = joined.size() - cut_character_size(joined);
  const std::string text =
      check_text(std::string_view(joined).substr(0, whole), "text", kMaxCharacters);
  cut_character_ = joined.substr(whole);
  if (!is_blank(text)) wanted_at_.reset();
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view part = first_characters(rest, kLongestItem);
    put({Item::kText, std::string(part)});
    rest.remove_prefix(part.size());
  }
}

void Inbox::flush() {
  const std::lock_guard lock(mutex_);
  put({Item::kFlush, {}});
}

void Inbox::finish() {
  const std::lock_guard lock(mutex_);
  put({Item::kEnd, {}});
  finished_ = true;
  if (std::exchange(cut_character_, {}).empty()) return;
  throw input_error({"The text ends inside a character of UTF-8, and is spoken without that."});
}

void Inbox::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  changed_.notify_all();
}

bool Inbox::closed() const {
  const std::lock_guard lock(mutex_);
  return closed_;
}

bool Inbox::empty() const {
  const std::lock_guard lock(mutex_);
  return items_.empty();
}

std::optional<Inbox::Item> Inbox::take() {
  const std::lock_guard lock(mutex_);
  if (items_.empty()) return std::nullopt;
  Item first = std::move(items_.front());
  items_.pop_front();
  return first;
}

bool Inbox::wait(double deadline, double idle_timeout) {
  constexpr double kLongestSleep = 3600;  // seconds; an endless one would overflow
  std::unique_lock lock(mutex_);
  while (items_.empty() && !closed_) {
    const double time = now(),
                 idle_at = (wanted_at_ = wanted_at_.value_or(time)).value() + idle_timeout;
    if (time >= idle_at) {
      items_.push_back({Item::kFlush, {}});
    } else if (time >= deadline) {
      return false;
    } else {
      const double seconds = std::min({deadline - time, idle_at - time, kLongestSleep});
      changed_.wait_for(lock, std::chrono::duration<double>(seconds));
    }
  }
  return true;
}

void Inbox::put(Item item) {
  if (finished_ || closed_) return;
  items_.push_back(std::move(item));
  changed_.notify_all();
}

}  // namespace tp
