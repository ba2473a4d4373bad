#include "runtime/self_check.h"

#include <cmath>
#include <numeric>

#include "runtime/codec.h"
#include "runtime/frames.h"

namespace tp {
namespace {

constexpr double kMinCodecDecibels = 50;

// As in runtime/checks.
double max_logit_error(const std::string& precision) {
  return precision == "int8" ? 0.25 : precision == "bf16" ? 0.1 : 0.02;
}

struct Results {
  Ints steps;
  std::map<std::string, Floats> logits;  // by stage
  Floats audio;
};

const Array& stored(const Arrays& arrays, const std::string& name, int64_t columns) {
  const auto found = arrays.find(name);
  if (found == arrays.end() || found->second.bytes.empty() || found->second.shape.empty() ||
      (columns && found->second.shape.back() != columns)) {
    throw Malformed{name, " is missing or does not fit the model"};
  }
  return found->second;
}

Results replay(Engine& engine, const Manifest& manifest, const Prompt& prompt, const Ints& steps) {
  talkport_speak_options options;
  talkport_speak_defaults(&options, sizeof options);
  options.greedy = 1;
  Draws draws(options, manifest, {});
  draws.forced = steps;
  FrameLoop loop(engine, manifest, prompt, draws);
  Results found;
  while (loop.drawn().size() < steps.size() && !loop.stopped()) {
    Call& call = loop.step();
    for (const std::string& stage : manifest.frame_graphs()) {
      append(found.logits[stage], call.read(stage + "_logits").floats());
    }
  }
  found.steps = loop.drawn();
  // Chunks of 1, 2, 4 frames and so on, since each length may have kernels of its own.
  CodecStream codec(engine, manifest);
  const Ints codes = loop.frames_from(0);
  for (int64_t start = 0; start < loop.frames(); start = 2 * start + 1) {
    const Ints chunk = rows_of(codes, manifest.audio.codebooks(), start, 2 * start + 1);
    append(found.audio, codec.decode(chunk, 2 * start + 1 >= loop.frames()));
  }
  return found;
}

// The size of the difference, as a share of the size of `wanted`. With `columns`, that is measured
// from each row's mean. It is NaN where the two cannot be compared.
double relative_error(const Floats& wanted, const Floats& got, size_t columns) {
  if (wanted.size() != got.size()) return NAN;
  double noise = 0, signal = 1e-60, mean = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (columns && i % columns == 0)
      mean = std::accumulate(&wanted[i], &wanted[i] + columns, 0.0) / columns;
    noise += std::pow(static_cast<double>(got[i]) - wanted[i], 2);
    signal += std::pow(wanted[i] - mean, 2);
  }
  return std::sqrt(noise / signal);
}

// What is wrong, or nothing.
std::string find_symptom(Engine& engine, const Manifest& manifest, const Arrays& arrays) {
  const size_t width = manifest.width(), codebooks = manifest.audio.codebooks();
  const Prompt prompt{stored(arrays, "embeds", width).floats(),
                      stored(arrays, "codes", codebooks).ints(),
                      stored(arrays, "words", width).floats(),
                      1,
                      0,
                      0};
  const Ints steps = stored(arrays, "steps", codebooks).ints();
  const int64_t slots = (prompt.codes.size() + steps.size()) / codebooks;
  if (prompt.embeds.size() / width != prompt.codes.size() / codebooks ||
      slots > manifest.limits.context) {
    throw Malformed{"its prompt does not fit the model"};
  }
  const Results found = replay(engine, manifest, prompt, steps);
  if (found.steps != steps) return "it did not take the codes that it was given";
  const double limit = max_logit_error(manifest.precision);
  for (const std::string& stage : manifest.frame_graphs()) {
    const Array& wanted = stored(arrays, stage, 0);
    const double error =
        relative_error(wanted.floats(), found.logits.at(stage), wanted.shape.back());
    if (error <= limit) continue;
    return join(
        {"the ", stage, "'s results have an error of ", error, ", against a limit of ", limit});
  }
  const double decibels =
      -20 * std::log10(relative_error(stored(arrays, "audio", 0).floats(), found.audio, 0));
  return decibels >= kMinCodecDecibels
             ? ""
             : join({"the codec's results have an SNR of ", decibels, " dB"});
}

}  // namespace

void run_self_check(const Bundle& bundle, Engine& engine) {
  const std::string& file = bundle.manifest.self_check_file;
  if (file.empty()) return;
  const std::string symptom = bundle.reading(file, [&] {
    return find_symptom(engine, bundle.manifest, parse_npz(File(bundle.path(file)).read_all()));
  });
  if (symptom.empty()) return;
  throw engine_error({bundle.folder.u8string(), " failed its self-check on this GPU: ", symptom,
                      ". Another --precision or driver may work."});
}

}  // namespace tp
