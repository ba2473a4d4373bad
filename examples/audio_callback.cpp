// Feeds an audio callback, which must never wait, lock or allocate. A thread of our own reads the
// stream into a ring, and the callback only copies out of that.
//
//   audio_callback BUNDLE TEXT | aplay -f FLOAT_LE -r 24000
#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <future>
#include <talkport.hpp>
#include <thread>

// For one writer and one reader. Each call takes as many samples as it can, and gives that count.
class Ring {
 public:
  size_t write(const float* samples, size_t count) {
    count = std::min(count, kSize - (written_ - read_));
    for (size_t i = 0, end = written_; i < count; ++i) samples_[(end + i) % kSize] = samples[i];
    written_ += count;
    return count;
  }

  size_t read(float* samples, size_t count) {
    count = std::min(count, written_ - read_);
    for (size_t i = 0, start = read_; i < count; ++i) samples[i] = samples_[(start + i) % kSize];
    read_ += count;
    return count;
  }

  bool empty() const { return written_ == read_; }

 private:
  static constexpr size_t kSize = 1 << 16;  // 2.7 s at 24 kHz: enough for the stream to work ahead
  std::array<float, kSize> samples_{};
  std::atomic<size_t> written_{0}, read_{0};
};

// This is all that runs on the audio device's thread.
void audio_callback(Ring& ring, float* output, size_t count) {
  std::fill(output + ring.read(output, count), output + count, 0.f);
}

// To stop early, from any thread, clear `playing` and call `stream.cancel()`.
void fill(Ring& ring, talkport::Stream& stream, const std::atomic<bool>& playing) {
  while (const talkport_chunk* chunk = stream.read()) {
    size_t done = ring.write(chunk->audio, chunk->samples);
    while (done < chunk->samples && playing) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      done += ring.write(chunk->audio + done, chunk->samples - done);
    }
  }
}

int main(int count, char** arguments) try {
  if (count != 3) throw std::runtime_error("Give a bundle and a text.");
  talkport::Model model(arguments[1]);
  talkport::SpeakOptions options;
  options.seed = 1;
  talkport::Stream stream = model.open(arguments[2], options);
  static Ring ring;
  std::atomic<bool> playing{true};
  auto filling = std::async(std::launch::async, [&] { fill(ring, stream, playing); });

  // In place of a device, this asks for 10 ms at a time.
  std::vector<float> block(model.sample_rate() / 100);
  const auto tick = std::chrono::milliseconds(10);
  for (auto due = std::chrono::steady_clock::now();
       filling.wait_until(due += tick) != std::future_status::ready || !ring.empty();) {
    audio_callback(ring, block.data(), block.size());
    std::fwrite(block.data(), sizeof(float), block.size(), stdout);
  }
  filling.get();
} catch (const std::exception& error) {
  std::fprintf(stderr, "Error: %s\n", error.what());
  return 1;
}
