// Everything that the library throws on purpose. Each message is one line that a user can act on.
#pragma once

#include <cstdio>
#include <functional>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "talkport.h"

namespace tp {

// Text or a number, as part of a message.
struct Words {
  Words(const char* words) : text(words) {}
  Words(std::string_view words) : text(words) {}
  Words(const std::string& words) : text(words) {}
  Words(double number) : text(32, 0) { text.resize(std::snprintf(text.data(), 32, "%g", number)); }
  template <class T, class = std::enable_if_t<std::is_integral_v<T>>>
  Words(T number) : text(std::to_string(number)) {}

  std::string text;
};

std::string join(std::initializer_list<Words> parts);

struct Error : std::runtime_error {
  Error(talkport_status kind, std::initializer_list<Words> message);
  talkport_status status;
};

// A stage ran, and its results are wrong.
struct StageError : Error {
  StageError(std::string name, std::initializer_list<Words> message)
      : Error(TALKPORT_ENGINE_ERROR, message), stage(std::move(name)) {}
  std::string stage;
};

Error input_error(std::initializer_list<Words> message);
Error bundle_error(std::initializer_list<Words> message);
Error engine_error(std::initializer_list<Words> message);

// What a parser found wrong, as a clause. Its caller knows which file that is, and what to do.
struct Malformed : std::runtime_error {
  Malformed(std::initializer_list<Words> clause);
};

using Warn = std::function<void(const std::string&)>;

// Another library's message, cut to fit inside one of ours.
std::string first_line(std::string_view message);

}  // namespace tp
