// talkport.h: checks pointers, takes turns on a model, and turns exceptions into statuses.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstring>
#include <mutex>
#include <random>
#include <thread>

#include "runtime/synthesizer.h"
#include "talkport.h"

struct talkport_model {
  talkport_model(const tp::Path& folder, const talkport_load_options& options)
      : synthesizer(folder, options.threads, options.device, [options](const std::string& message) {
          if (options.on_warning) options.on_warning(message.c_str(), options.user);
        }) {}

  tp::Synthesizer synthesizer;
  std::mutex mutex;
  std::atomic<std::thread::id> holder{std::thread::id()};
};

struct talkport_voice {
  tp::Reference reference;
  std::string structure_sha256;  // of the bundle that it was made ready for
};

namespace tp {
namespace {

// Where each struct ended when it was first released. A caller's is never shorter.
constexpr size_t kFirstLoadSize = offsetof(talkport_load_options, user) + sizeof(void*);
constexpr size_t kFirstSpeakSize = offsetof(talkport_speak_options, max_frames) + sizeof(int32_t);

thread_local std::string last_error;

talkport_status fail(talkport_status status, const char* message) noexcept {
  try {
    last_error = message;
  } catch (const std::bad_alloc&) {
    last_error = "Out of memory.";  // short enough to need none
  }
  return status;
}

template <class Work>
talkport_status guarded(Work work) noexcept {
  try {
    work();
    return TALKPORT_OK;
  } catch (const Error& error) {
    return fail(error.status, error.what());
  } catch (const std::bad_alloc&) {
    return fail(TALKPORT_OUT_OF_MEMORY, "Out of memory.");
  } catch (const std::exception& error) {
    return fail(TALKPORT_ENGINE_ERROR, error.what());
  } catch (...) {
    return fail(TALKPORT_ENGINE_ERROR, "A callback threw an exception.");
  }
}

void require_argument(bool given, const char* name) {
  if (!given) throw input_error({"The argument ", name, " is NULL, but is needed."});
}

template <class Options>
void write_defaults(Options defaults, Options* options, size_t size) {
  if (!options) return;
  defaults.size = size;
  std::memcpy(options, &defaults, std::min(size, sizeof defaults));
}

// A caller built against an older header gets the defaults of the fields that it lacks.
template <class Options>
Options read_options(const Options* given, void (*set_defaults)(Options*, size_t),
                     size_t first_size) {
  Options options;
  set_defaults(&options, sizeof options);
  if (!given) return options;
  if (given->size < first_size || given->size > sizeof options) {
    throw input_error(
        {"The options have a size of ", given->size, ", where this library's have ", sizeof options,
         ". Start from their defaults function, with a library as new as the header."});
  }
  std::memcpy(&options, given, given->size);
  return options;
}

// One thread's hold on a model.
class Turn {
 public:
  explicit Turn(talkport_model& model) : model_(model) {
    if (model.holder == std::this_thread::get_id()) {
      throw input_error(
          {"A callback used the model that called it. Wait until that call returns."});
    }
    model.mutex.lock();
    model.holder = std::this_thread::get_id();
  }
  Turn(const Turn&) = delete;
  ~Turn() {
    model_.holder = std::thread::id();
    model_.mutex.unlock();
  }

 private:
  talkport_model& model_;
};

uint64_t fresh_seed() noexcept {
  try {
    std::random_device source;
    return uint64_t{source()} << 32 | source();
  } catch (const std::exception&) {
    return std::chrono::system_clock::now().time_since_epoch().count();
  }
}

void print_warning(const char* message, void*) { std::fprintf(stderr, "Warning: %s\n", message); }

const char* name_at(const Names& names, size_t index) {
  return index < names.size() ? names[index].c_str() : nullptr;
}

}  // namespace
}  // namespace tp

const char* talkport_last_error() { return tp::last_error.c_str(); }

const char* talkport_version() { return TALKPORT_VERSION; }

void talkport_load_defaults(talkport_load_options* options, size_t size) {
  tp::write_defaults({0, TALKPORT_DEFAULT, TALKPORT_DEFAULT, tp::print_warning, nullptr}, options,
                     size);
}

talkport_status talkport_load(const char* folder, const talkport_load_options* options,
                              talkport_model** model) {
  return tp::guarded([&] {
    tp::require_argument(model, "model");
    *model = nullptr;
    tp::require_argument(folder, "folder");
    *model =
        new talkport_model(std::filesystem::u8path(folder),
                           tp::read_options(options, talkport_load_defaults, tp::kFirstLoadSize));
  });
}

void talkport_model_free(talkport_model* model) { delete model; }

int32_t talkport_sample_rate(const talkport_model* model) {
  return model ? model->synthesizer.manifest().audio.sample_rate : 0;
}

const char* talkport_speaker(const talkport_model* model, size_t index) {
  return model ? tp::name_at(model->synthesizer.manifest().voices.speakers, index) : nullptr;
}

const char* talkport_language(const talkport_model* model, size_t index) {
  return model ? tp::name_at(model->synthesizer.manifest().voices.languages, index) : nullptr;
}

talkport_status talkport_voice_load(talkport_model* model, const char* path,
                                    talkport_voice** voice) {
  return tp::guarded([&] {
    tp::require_argument(voice, "voice");
    *voice = nullptr;
    tp::require_argument(model, "model");
    tp::require_argument(path, "path");
    const tp::Turn turn(*model);
    *voice = new talkport_voice{model->synthesizer.open_voice(std::filesystem::u8path(path)),
                                model->synthesizer.manifest().structure_sha256};
  });
}

void talkport_voice_free(talkport_voice* voice) { delete voice; }

void talkport_speak_defaults(talkport_speak_options* options, size_t size) {
  talkport_speak_options defaults{};
  defaults.seed = tp::fresh_seed();
  defaults.temperature = defaults.top_p = defaults.repetition_penalty = TALKPORT_DEFAULT;
  defaults.predictor_temperature = defaults.predictor_top_p = TALKPORT_DEFAULT;
  defaults.top_k = defaults.predictor_top_k = defaults.max_frames = TALKPORT_DEFAULT;
  tp::write_defaults(defaults, options, size);
}

talkport_status talkport_speak(talkport_model* model, const char* text,
                               const talkport_speak_options* options,
                               talkport_chunk_callback on_chunk, void* user,
                               talkport_finish* finish) {
  if (finish) *finish = TALKPORT_FINISH_NONE;
  return tp::guarded([&] {
    tp::require_argument(model, "model");
    tp::require_argument(text, "text");
    tp::require_argument(on_chunk, "on_chunk");
    const auto chosen = tp::read_options(options, talkport_speak_defaults, tp::kFirstSpeakSize);
    const talkport_voice* voice = chosen.voice;
    if (voice && voice->structure_sha256 != model->synthesizer.manifest().structure_sha256) {
      throw tp::input_error(
          {"The voice was loaded for another bundle. Load its file for this one."});
    }
    const tp::Turn turn(*model);
    const talkport_finish reason = model->synthesizer.speak(
        text, chosen, voice ? &voice->reference : nullptr,
        [&](const talkport_chunk& chunk) { return on_chunk(&chunk, user) == 0; });
    if (!reason) throw tp::Error(TALKPORT_CANCELLED, {"The chunk callback cancelled the speech."});
    if (finish) {
      *finish = reason;
    } else if (reason != TALKPORT_FINISH_STOP && reason != TALKPORT_FINISH_MAX_FRAMES) {
      throw tp::Error(TALKPORT_CUT_SHORT, {"The speech was cut short. A finish says why."});
    }
  });
}
