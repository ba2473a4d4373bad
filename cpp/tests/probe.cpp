#include "probe.h"

#include <iostream>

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
      {"launch", probe::launch}};
  for (std::string line; std::getline(std::cin, line);) {
    const tp::Json job = tp::Json::parse(line);
    std::string answer;
    try {
      answer = "\"status\": 0, " + commands.at(job["do"].text())(job);
    } catch (const tp::Error& error) {
      answer = tp::join({"\"status\": ", static_cast<int>(error.status),
                         ", \"message\": ", probe::hex(std::string(error.what()))});
    }
    std::cout << "{" << answer << "}" << std::endl;
  }
}
