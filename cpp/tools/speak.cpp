// talkport-speak: an example of the C++ wrapper, which speaks a text into a WAV file.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <talkport.hpp>

#include "../src/formats/write_file.h"

namespace {

namespace fs = std::filesystem;

constexpr char kUsage[] =
    "Usage: talkport-speak BUNDLE TEXT OUT.wav [--speaker NAME] [--language NAME]\n"
    "           [--instruct TEXT] [--voice FILE] [--seed N] [--max-frames N] [--greedy]\n"
    "           [--speed X] [--plain] [--fresh-voice] [--raw] [--threads N] [--device N]\n"
    "A TEXT of - is read from standard input. Put -- before one that starts with two hyphens.\n";

struct Command {
  std::vector<std::string> operands;
  talkport::LoadOptions load;
  talkport::SpeakOptions speak;
  const char* voice = nullptr;
  bool help = false;
};

template <class Number>
void parse_number(const std::string& flag, std::string_view text, Number& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc() && end == text.data() + text.size() && text[0] != '-') return;
  throw std::runtime_error(flag + " is '" + std::string(text) +
                           "', but it must be a whole number of at most " +
                           std::to_string(std::numeric_limits<Number>::max()) + ", with no sign.");
}

double parse_speed(const std::string& text) {
  char* end = nullptr;
  const double speed = std::strtod(text.c_str(), &end);
  if (!*end && speed > 0) return speed;
  throw std::runtime_error("--speed is '" + text + "', but it must be a number such as 1.25.");
}

void set_option(Command& command, const std::string& flag, const char* value) {
  const auto given = [&] {
    return value ? value : throw std::runtime_error(flag + " needs a value.");
  };
  if (flag == "--speaker")
    command.speak.speaker = given();
  else if (flag == "--language")
    command.speak.language = given();
  else if (flag == "--instruct")
    command.speak.instruct = given();
  else if (flag == "--voice")
    command.voice = given();
  else if (flag == "--seed")
    parse_number(flag, given(), command.speak.seed);
  else if (flag == "--max-frames")
    parse_number(flag, given(), command.speak.max_frames);
  else if (flag == "--speed")
    command.speak.speed = parse_speed(given());
  else if (flag == "--threads")
    parse_number(flag, given(), command.load.threads);
  else if (flag == "--device")
    parse_number(flag, given(), command.load.device);
  else
    throw std::runtime_error("Unknown option " + flag + ". See --help.");
}

Command parse(int count, char** arguments) {
  Command command;
  bool only_operands = false;
  for (int i = 1; i < count; ++i) {
    const std::string word = arguments[i];
    const size_t equals = word.find('=');
    if (only_operands || word.rfind("--", 0) != 0)
      command.operands.push_back(word);
    else if (word == "--")
      only_operands = true;
    else if (word == "--help")
      command.help = true;
    else if (word == "--raw")
      command.speak.raw = 1;
    else if (word == "--plain")
      command.speak.plain = 1;
    else if (word == "--fresh-voice")
      command.speak.fresh_voice = 1;
    else if (word == "--greedy")
      command.speak.greedy = 1;
    else if (equals != word.npos)
      set_option(command, word.substr(0, equals), arguments[i] + equals + 1);
    else
      set_option(command, word, arguments[++i]);  // null after the last
  }
  if (!command.help && command.operands.size() != 3) {
    throw std::runtime_error("Give a bundle, a text in quotes, and a file to write. See --help.");
  }
  return command;
}

// Mono, 16 bits.
std::string encode_wav(const std::vector<float>& audio, uint32_t rate) {
  std::string wav;
  const auto put = [&](uint32_t value, int bytes) {
    for (int i = 0; i < bytes; ++i) wav += static_cast<char>(value >> 8 * i);
  };
  const auto size = static_cast<uint32_t>(2 * audio.size());
  wav += "RIFF";
  put(36 + size, 4);
  wav += "WAVEfmt ";
  put(16, 4);
  put(1, 2);  // PCM
  put(1, 2);  // channels
  put(rate, 4);
  put(2 * rate, 4);
  put(2, 2);
  put(16, 2);
  wav += "data";
  put(size, 4);
  for (const float sample : audio) put(std::clamp(std::lrint(sample * 32768), -32768L, 32767L), 2);
  return wav;
}

void save(const fs::path& path, const std::string& bytes) {
  if (tp::write_file(path, bytes)) return;
  throw std::runtime_error("Cannot write " + path.u8string() +
                           ". Check its folder's permissions and free space.");
}

void run(Command command) {
  const fs::path output = fs::u8path(command.operands[2]);
  if (output.empty() || fs::is_directory(output) ||
      !fs::is_directory(fs::absolute(output).parent_path())) {
    throw std::runtime_error("Cannot write " + output.u8string() +
                             ". Name a file in a folder that exists.");
  }
  talkport::Model model(command.operands[0], command.load);
  const talkport::Voice voice = command.voice ? model.load_voice(command.voice) : nullptr;
  command.speak.voice = voice.get();
  std::string text = command.operands[1];
  if (text == "-") text.assign(std::istreambuf_iterator<char>(std::cin), {});
  save(output, encode_wav(model.speak(text, command.speak).audio, model.sample_rate()));
}

int run_line(int count, char** arguments) {
  try {
    const Command command = parse(count, arguments);
    if (command.help) {
      std::cout << kUsage;
    } else {
      run(command);
    }
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "Error: " << error.what() << "\n";
    return 1;
  }
}

}  // namespace

#ifdef _WIN32
// There, main would get its arguments in the system's code page.
int wmain(int count, wchar_t** wide) {
  std::vector<std::string> words(count);
  std::vector<char*> arguments(count + 1);
  for (int i = 0; i < count; ++i) arguments[i] = (words[i] = fs::path(wide[i]).u8string()).data();
  return run_line(count, arguments.data());
}
#else
int main(int count, char** arguments) { return run_line(count, arguments); }
#endif
