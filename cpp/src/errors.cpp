#include "errors.h"

namespace tp {

std::string join(std::initializer_list<Words> parts) {
  std::string text;
  for (const Words& part : parts) text += part.text;
  for (char& c : text) {
    if (static_cast<unsigned char>(c) < ' ') c = ' ';  // a quoted name may hold a line end
  }
  return text;
}

Error::Error(talkport_status kind, std::initializer_list<Words> message)
    : std::runtime_error(join(message)), status(kind) {}

Error input_error(std::initializer_list<Words> message) { return {TALKPORT_INPUT_ERROR, message}; }

Error bundle_error(std::initializer_list<Words> message) {
  return {TALKPORT_BUNDLE_ERROR, message};
}

Error engine_error(std::initializer_list<Words> message) {
  return {TALKPORT_ENGINE_ERROR, message};
}

Malformed::Malformed(std::initializer_list<Words> clause) : std::runtime_error(join(clause)) {}

std::string first_line(std::string_view message) {
  message = message.substr(0, message.find('\n'));
  return std::string(message.substr(0, message.find_last_not_of(". ") + 1));
}

}  // namespace tp
