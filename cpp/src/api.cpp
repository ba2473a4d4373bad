// talkport.h: checks pointers, and turns exceptions into statuses.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <random>

#include "engines/cores.h"
#include "formats/write_file.h"
#include "runtime/stream.h"
#include "runtime/voices/cloning.h"
#include "talkport.h"

struct talkport_model {
  std::shared_ptr<tp::Model> shared;  // with its streams
  int threads;
};

struct talkport_voice {
  std::shared_ptr<const tp::Reference> reference;
  // Of the bundle that it was made ready for.
  std::string structure_sha256, source_name, fingerprint;
  int64_t codebooks;
};

struct talkport_stream : tp::Stream {
  using Stream::Stream;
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

talkport_voice* new_voice(Model& model, Reference reference) {
  model.prime(reference);
  const Manifest& manifest = model.manifest();
  return new talkport_voice{std::make_shared<const Reference>(std::move(reference)),
                            manifest.structure_sha256, manifest.source_name, manifest.fingerprint,
                            manifest.audio.codebooks()};
}

// For the calls that take nothing but a stream.
talkport_status push(talkport_stream* stream, void (Inbox::*put)()) {
  return guarded([&] {
    require_argument(stream, "stream");
    (stream->inbox().*put)();
  });
}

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
  tp::write_defaults(
      {0, TALKPORT_DEFAULT, TALKPORT_DEFAULT, tp::print_warning, nullptr, TALKPORT_DEFAULT},
      options, size);
}

talkport_status talkport_load(const char* folder, const talkport_load_options* options,
                              talkport_model** model) {
  return tp::guarded([&] {
    tp::require_argument(model, "model");
    *model = nullptr;
    tp::require_argument(folder, "folder");
    const auto chosen = tp::read_options(options, talkport_load_defaults, tp::kFirstLoadSize);
    const tp::Warn warn = [chosen](const std::string& message) {
      if (chosen.on_warning) chosen.on_warning(message.c_str(), chosen.user);
    };
    const auto open = [&](const tp::Bundle& bundle) {
      return tp::open_engine(bundle, chosen, warn);
    };
    *model = new talkport_model{
        std::make_shared<tp::Model>(std::filesystem::u8path(folder), open, warn), chosen.threads};
  });
}

void talkport_model_free(talkport_model* model) { delete model; }

int32_t talkport_sample_rate(const talkport_model* model) {
  return model ? model->shared->manifest().audio.sample_rate : 0;
}

const char* talkport_speaker(const talkport_model* model, size_t index) {
  return model ? tp::name_at(model->shared->manifest().voices.speakers, index) : nullptr;
}

const char* talkport_language(const talkport_model* model, size_t index) {
  return model ? tp::name_at(model->shared->manifest().voices.languages, index) : nullptr;
}

talkport_status talkport_voice_load(talkport_model* model, const char* path,
                                    talkport_voice** voice) {
  return tp::guarded([&] {
    tp::require_argument(voice, "voice");
    *voice = nullptr;
    tp::require_argument(model, "model");
    tp::require_argument(path, "path");
    tp::Model& shared = *model->shared;
    *voice =
        tp::new_voice(shared, tp::read_voice(std::filesystem::u8path(path), shared.manifest()));
  });
}

talkport_status talkport_voice_clone(talkport_model* model, const float* samples, size_t count,
                                     int32_t sample_rate, const char* transcript,
                                     talkport_voice** voice) {
  return tp::guarded([&] {
    tp::require_argument(voice, "voice");
    *voice = nullptr;
    tp::require_argument(model, "model");
    tp::require_argument(samples || !count, "samples");
    const int threads = model->threads > 0 ? model->threads : tp::default_threads();
    const tp::Clip clip{samples, count, sample_rate};
    tp::Model& shared = *model->shared;
    *voice = tp::new_voice(shared, tp::clone_voice(shared.bundle, clip, transcript, threads));
  });
}

talkport_status talkport_voice_save(const talkport_voice* voice, const char* path) {
  return tp::guarded([&] {
    tp::require_argument(voice, "voice");
    tp::require_argument(path, "path");
    const std::string bytes = tp::encode_voice(*voice->reference, voice->source_name,
                                               voice->fingerprint, voice->codebooks);
    if (tp::write_file(std::filesystem::u8path(path), bytes)) return;
    throw tp::input_error({"Cannot write ", path,
                           ". Check that its folder exists, its permissions and its free space."});
  });
}

void talkport_voice_free(talkport_voice* voice) { delete voice; }

void talkport_speak_defaults(talkport_speak_options* options, size_t size) {
  talkport_speak_options defaults{};
  defaults.seed = tp::fresh_seed();
  defaults.temperature = defaults.top_p = defaults.repetition_penalty = TALKPORT_DEFAULT;
  defaults.predictor_temperature = defaults.predictor_top_p = defaults.speed = TALKPORT_DEFAULT;
  defaults.top_k = defaults.predictor_top_k = defaults.max_frames = TALKPORT_DEFAULT;
  tp::write_defaults(defaults, options, size);
}

talkport_status talkport_speak(talkport_model* model, const char* text,
                               const talkport_speak_options* options,
                               talkport_chunk_callback on_chunk, void* user,
                               talkport_finish* finish) {
  if (finish) *finish = TALKPORT_FINISH_NONE;
  talkport_stream* opened = nullptr;
  talkport_status status = tp::guarded([&] {
    tp::require_argument(text, "text");
    tp::require_argument(on_chunk, "on_chunk");
  });
  if (status == TALKPORT_OK) status = talkport_stream_open(model, text, options, &opened);
  const std::unique_ptr<talkport_stream> stream(opened);
  for (const talkport_chunk* chunk = nullptr; status == TALKPORT_OK;) {
    status = talkport_stream_read(opened, 0, &chunk, finish);
    if (!chunk || !(chunk->samples || chunk->frames)) continue;
    status = tp::guarded([&] {
      if (on_chunk(chunk, user) == 0) return;
      throw tp::Error(TALKPORT_CANCELLED, {"The chunk callback cancelled the speech."});
    });
  }
  return status == TALKPORT_END ? TALKPORT_OK : status;
}

talkport_status talkport_stream_open(talkport_model* model, const char* text,
                                     const talkport_speak_options* options,
                                     talkport_stream** stream) {
  return tp::guarded([&] {
    tp::require_argument(stream, "stream");
    *stream = nullptr;
    tp::require_argument(model, "model");
    const auto chosen = tp::read_options(options, talkport_speak_defaults, tp::kFirstSpeakSize);
    const talkport_voice* voice = chosen.voice;
    if (voice && voice->structure_sha256 != model->shared->manifest().structure_sha256) {
      throw tp::input_error(
          {"The voice was loaded for another bundle. Load its file for this one."});
    }
    *stream = new talkport_stream(model->shared, text, chosen, voice ? voice->reference : nullptr);
  });
}

talkport_status talkport_stream_add_text(talkport_stream* stream, const char* text, size_t size) {
  return tp::guarded([&] {
    tp::require_argument(stream, "stream");
    tp::require_argument(text || !size, "text");
    stream->inbox().add_text({text, size});
  });
}

talkport_status talkport_stream_flush(talkport_stream* stream) {
  return tp::push(stream, &tp::Inbox::flush);
}

talkport_status talkport_stream_finish(talkport_stream* stream) {
  return tp::push(stream, &tp::Inbox::finish);
}

talkport_status talkport_stream_read(talkport_stream* stream, int32_t wait_ms,
                                     const talkport_chunk** chunk, talkport_finish* finish) {
  if (finish) *finish = TALKPORT_FINISH_NONE;
  talkport_status outcome = TALKPORT_OK;
  const talkport_status failure = tp::guarded([&] {
    tp::require_argument(chunk, "chunk");
    *chunk = nullptr;
    tp::require_argument(stream, "stream");
    outcome = stream->read(wait_ms < 0 ? INFINITY : wait_ms / 1e3, *chunk);
    if (outcome != TALKPORT_END) return;
    if (finish) {
      *finish = stream->reason();
    } else if (tp::is_cut_short(stream->reason())) {
      throw tp::Error(TALKPORT_CUT_SHORT, {"The speech was cut short. A finish says why."});
    }
  });
  return failure == TALKPORT_OK ? outcome : failure;
}

void talkport_stream_cancel(talkport_stream* stream) {
  if (stream) stream->cancel();
}

void talkport_stream_free(talkport_stream* stream) { delete stream; }
