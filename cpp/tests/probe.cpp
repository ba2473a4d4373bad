#include "probe.h"

#include <iostream>

#include "talkport.hpp"

namespace probe {

std::string hex(const void* data, size_t size) {
  std::string digits(2 * size + 2, '"');
  char* next = digits.data() + 1;
  for (auto* byte = static_cast<const unsigned char*>(data); size--; ++byte) {
    *next++ = "0123456789abcdef"[*byte >> 4];
    *next++ = "0123456789abcdef"[*byte & 15];
  }
  return digits;
}

}  // namespace probe

int main() {
  const std::map<std::string, std::string (*)(const tp::Json&)> commands = {
      {"speak", probe::speak},       {"speak_together", probe::speak_together},
      {"prompt", probe::prompt},     {"tokenize", probe::tokenize},
      {"simulate", probe::simulate}, {"check_engine", probe::check_engine},
      {"fuzz", probe::fuzz},         {"host", probe::host},
      {"launch", probe::launch},     {"interleave", probe::interleave},
      {"clone", probe::clone},       {"schedule", probe::schedule},
      {"split", probe::split},       {"shape", probe::shape}};
  const auto failure = [](int status, const std::string& message) {
    return tp::join({"\"status\": ", status, ", \"message\": ", probe::hex(message)});
  };
  for (std::string line; std::getline(std::cin, line);) {
    const tp::Json job = tp::Json::parse(line);
    std::string answer;
    try {
      answer = "\"status\": 0, " + commands.at(job["do"].text())(job);
    } catch (const tp::Error& error) {
      answer = failure(error.status, error.what());
    } catch (const talkport::Error& error) {
      answer = failure(error.status(), error.what());
    }
    std::cout << "{" << answer << "}" << std::endl;
  }
}
