// More streams than rows, pushed, read, cancelled and freed in a seeded disorder: first on one
// thread, and then on many. Each must give what it gives alone, or the start of that.
// Arguments: a bundle, "live" if its streams may take text in fragments, and the rounds.
#include <algorithm>
#include <atomic>
#include <future>
#include <iostream>
#include <list>
#include <optional>
#include <random>
#include <talkport.hpp>
#include <thread>

namespace {

// With no stop in them, no wait for text is taken for a sentence's end.
const std::vector<std::string> kTexts = {"Hello world\n\nThis is a test\n\nThank you",
                                         "Good morning\n\nYes it works", "Please call me"};

struct Speaker {
  Speaker(talkport::Model& model, size_t which)
      : number(which), text(kTexts[which % kTexts.size()]), stream(open(model)) {}

  bool live() const { return number >= kTexts.size(); }

  talkport::Stream open(talkport::Model& model) const {
    talkport::SpeakOptions options;
    options.seed = number;
    options.retry = number == 1;
    return live() ? model.open(options) : model.open(text, options);
  }

  // False once there is no more.
  bool push() {
    if (!live() || pushed > text.size() + 2) return false;
    pushed < text.size() ? stream.add_text(text.substr(pushed, 3)) : stream.finish();
    pushed += 3;
    return true;
  }

  void read(int32_t wait_ms) {
    const bool was_cancelled = cancelled;
    const talkport_chunk* chunk = stream.read(wait_ms);
    if (chunk && was_cancelled) throw std::runtime_error("A cancelled stream gave a chunk.");
    if (chunk) audio.insert(audio.end(), chunk->audio, chunk->audio + chunk->samples);
  }

  void cancel() {
    stream.cancel();
    cancelled = true;
  }

  size_t number, pushed = 0;
  std::string text;
  talkport::Stream stream;
  std::atomic<bool> cancelled{false};
  std::vector<float> audio;
};

class Trial {
 public:
  Trial(const char* bundle, bool live) {
    talkport::LoadOptions options;
    options.threads = 1;
    options.max_batch = 2;
    options.on_warning = nullptr;
    model_.emplace(bundle, options);
    while (alone_.size() < (1 + live) * kTexts.size()) {
      Speaker speaker(*model_, alone_.size());
      while (speaker.push()) continue;
      while (!speaker.stream.ended()) speaker.read(-1);
      alone_.push_back(speaker.audio);
    }
  }

  void on_one_thread() {
    for (std::list<Speaker> speakers = open_some(); !speakers.empty();) {
      const auto speaker = std::next(speakers.begin(), random_() % speakers.size());
      const auto action = random_() % 100;
      if (action < 40) speaker->push();
      if (action == 40) speaker->cancel();
      if (action > 41) speaker->read(0);
      if (action != 41 && !speaker->stream.ended()) continue;
      check(*speaker);
      speakers.erase(speaker);
    }
  }

  // The last round's streams outlive the model.
  void on_many_threads(bool last) {
    std::list<Speaker> speakers = open_some();
    if (last) model_.reset();
    std::vector<std::future<void>> threads;
    for (Speaker& speaker : speakers) {
      const auto fate = random_() % 3, steps = random_() % 12, micros = random_() % 200'000;
      threads.push_back(std::async(std::launch::async, [&speaker, fate, micros] {
        for (; speaker.push(); std::this_thread::yield()) continue;
        if (fate != 0) return;
        std::this_thread::sleep_for(std::chrono::microseconds(micros));
        speaker.cancel();
      }));
      threads.push_back(std::async(std::launch::async, [this, &speaker] {
        while (!speaker.stream.ended()) speaker.read(-1);
        check(speaker);
      }));
      if (fate != 1 || last) continue;
      threads.push_back(std::async(std::launch::async, [this, steps] {
        Speaker freed(*model_, steps % kTexts.size());
        for (auto left = steps; left; --left) freed.read(0);
        check(freed);
      }));
    }
    for (auto& thread : threads) thread.get();
  }

  std::atomic<int> whole{0}, cut{0};

 private:
  std::list<Speaker> open_some() {
    std::list<Speaker> speakers;
    while (speakers.size() < 4) speakers.emplace_back(*model_, random_() % alone_.size());
    return speakers;
  }

  void check(const Speaker& speaker) {
    const std::vector<float>&wanted = alone_[speaker.number], &got = speaker.audio;
    const bool complete = speaker.stream.finish_reason() != TALKPORT_FINISH_NONE;
    if (got.size() > wanted.size() || (complete && got.size() < wanted.size()) ||
        !std::equal(got.begin(), got.end(), wanted.begin()))
      throw std::runtime_error("Stream " + std::to_string(speaker.number) +
                               " is not as it is alone.");
    ++(complete ? whole : cut);
  }

  std::optional<talkport::Model> model_;
  std::vector<std::vector<float>> alone_;
  std::mt19937 random_{1};
};

}  // namespace

int main(int, char** arguments) {
  Trial trial(arguments[1], arguments[2] == std::string("live"));
  for (int rounds = std::stoi(arguments[3]); rounds--;) {
    trial.on_one_thread();
    trial.on_many_threads(!rounds);
  }
  std::cout << trial.whole << " " << trial.cut << "\n";
}
