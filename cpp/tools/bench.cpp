// One timed stream after a warm-up, as JSON: the library's half of benchmarks/versus_cpp.py.
#include <chrono>
#include <fstream>
#include <iostream>
#include <talkport.hpp>

namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// Resident, in millions of bytes. Linux alone reports it this way.
std::string peak_memory_mb() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (double kibibytes = 0; word == "VmHWM:" && status >> kibibytes)
      return std::to_string(kibibytes * 1024 / 1e6);
  }
  return "null";
}

void measure(const std::string& bundle, const std::string& text, int threads) {
  talkport::LoadOptions load;
  load.threads = threads;
  auto start = Clock::now();
  talkport::Model model(bundle, load);
  const double load_seconds = seconds_since(start);

  talkport::SpeakOptions options;
  options.seed = 0;
  options.max_frames = 3;
  model.speak(text, options);
  options.max_frames = TALKPORT_DEFAULT;
  double first_audio = 0;
  size_t samples = 0, made = 0, code_sum = 0;
  start = Clock::now();
  model.stream(text, options, [&](const talkport_chunk& chunk) {
    if (!samples) first_audio = seconds_since(start);
    samples += chunk.samples;
    made += chunk.frames;
    for (size_t i = 0; i < chunk.frames * chunk.codebooks; ++i) code_sum += chunk.codes[i];
    return true;
  });
  const double rtf = seconds_since(start) * model.sample_rate() / samples;
  std::cout << "{\"frames\": " << made << ", \"code_sum\": " << code_sum << ", \"rtf\": " << rtf
            << ", \"first_audio_ms\": " << 1000 * first_audio
            << ", \"load_seconds\": " << load_seconds
            << ", \"peak_memory_mb\": " << peak_memory_mb() << "}\n";
}

}  // namespace

int main(int count, char** arguments) {
  try {
    if (count != 4) throw std::runtime_error("Give a bundle, a text and the threads.");
    measure(arguments[1], arguments[2], std::stoi(arguments[3]));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "Error: " << error.what() << "\n";
    return 1;
  }
}
