// Speech through the public wrapper, and the prompts and tokens behind it.
#include <future>

#include "engines/cores.h"
#include "probe.h"
#include "runtime/generation/scheduler.h"
#include "runtime/text/unicode.h"
#include "talkport.hpp"

namespace probe {
namespace {

std::string warnings;

void note_warning(const char* message, void*) { warnings += std::string(message) + "\n"; }

// The latest model is kept, as loading takes most of a job's time.
talkport::Model& model_of(const Json& job) {
  static std::string folder;
  static int32_t rows = 0;
  const int32_t wanted =
      job["max_batch"].is_null() ? TALKPORT_DEFAULT : job["max_batch"].integer(0, 9);
  static std::unique_ptr<talkport::Model> model;
  if (!model || folder != job["bundle"].text() || rows != wanted) {
    talkport::LoadOptions options;
    options.threads = 1;
    options.max_batch = rows = wanted;
    options.on_warning = note_warning;
    model.reset();
    model = std::make_unique<talkport::Model>(folder = job["bundle"].text(), options);
  }
  return *model;
}

// A job's stream, and all that it has given. Its fragments are added only as it needs them.
class Reading {
 public:
  Reading(talkport::Model& model, const Json& job) : stream_(open(model, job)), job_(job) {
    if (!job["fragments"].is_null()) fragments_ = job["fragments"].items();
    while (job["at_once"].flag(false) && added_ <= fragments_.size()) push();
  }

  bool ended() const { return stream_.ended(); }

  // Whether there was a chunk.
  bool read() {
    const talkport_chunk* chunk = stream_.read(0);
    if (!chunk && !ended()) push();
    if (!chunk) return false;
    audio_.insert(audio_.end(), chunk->audio, chunk->audio + chunk->samples);
    codes_.insert(codes_.end(), chunk->codes, chunk->codes + chunk->frames * chunk->codebooks);
    if (chunk->frames || chunk->samples)
      tp::append(chunks_,
                 {static_cast<int32_t>(chunk->frames), static_cast<int32_t>(chunk->samples)});
    if (chunk->ends_segment) said_ += chunk->text + std::string("\x1e");
    if (job_["cancel"].flag(false)) stream_.cancel();
    return true;
  }

  std::string answer() {
    while (!ended()) read();
    return tp::join({"\"finish\": ", static_cast<int>(stream_.finish_reason()),
                     ", \"audio\": ", hex(audio_), ", \"codes\": ", hex(codes_),
                     ", \"chunks\": ", hex(chunks_), ", \"said\": ", hex(said_)});
  }

 private:
  static talkport::Stream open(talkport::Model& model, const Json& job) {
    talkport::SpeakOptions options;
    static_cast<talkport_speak_options&>(options) = options_of(job);
    const talkport::Voice voice =
        job["voice"].is_null() ? nullptr : model.load_voice(job["voice"].text());
    options.voice = voice.get();
    if (job["throw"].flag(false)) {
      model.stream(job["text"].text(), options, [](const talkport_chunk&) -> bool {
        throw tp::input_error({"Thrown by the callback."});
      });
    }
    return job["fragments"].is_null() ? model.open(job["text"].text(), options)
                                      : model.open(options);
  }

  void push() {
    if (added_++ >= fragments_.size()) return stream_.finish();
    const Json& fragment = fragments_[added_ - 1];
    fragment.is_null() ? stream_.flush() : stream_.add_text(fragment.text());
  }

  talkport::Stream stream_;
  Json job_;
  std::vector<Json> fragments_;
  size_t added_ = 0;
  tp::Floats audio_;
  tp::Ints codes_, chunks_;
  std::string said_;
};

}  // namespace

talkport_speak_options options_of(const Json& job) {
  const auto text = [&](const char* name) {
    return job[name].is_null() ? nullptr : job[name].text().c_str();
  };
  const auto number = [&](const char* name) {
    return job[name].is_null() ? TALKPORT_DEFAULT : job[name].number(-1e9, 1e9);
  };
  talkport::SpeakOptions options;
  options.speaker = text("speaker");
  options.language = text("language");
  options.instruct = text("instruct");
  options.layout = text("layout");
  if (text("seed")) options.seed = std::stoull(text("seed"));
  options.temperature = number("temperature");
  options.top_k = number("top_k");
  options.top_p = number("top_p");
  options.repetition_penalty = number("repetition_penalty");
  options.predictor_temperature = number("predictor_temperature");
  options.predictor_top_k = number("predictor_top_k");
  options.predictor_top_p = number("predictor_top_p");
  options.greedy = job["greedy"].flag(false);
  options.raw = job["raw"].flag(true);  // as the tests compare with Python's raw mode
  options.plain = job["plain"].flag(false);
  options.fresh_voice = job["fresh_voice"].flag(false);
  options.retry = job["retry"].flag(false);
  options.speed = number("speed");
  options.max_frames = number("max_frames");
  return options;
}

std::string speak(const Json& job) {
  warnings.clear();
  const std::string speech = Reading(model_of(job), job).answer();
  return speech + ", \"warnings\": " + hex(warnings);
}

std::string interleave(const Json& job) {
  std::vector<Reading> readings;
  for (const Json& each : job["jobs"].items()) readings.emplace_back(model_of(job), each);
  tp::Ints order;  // the stream of each chunk
  while (!std::all_of(readings.begin(), readings.end(), std::mem_fn(&Reading::ended))) {
    for (size_t i = 0; i < readings.size(); ++i) {
      if (readings[i].read()) order.push_back(i);
    }
  }
  std::string answers;
  for (Reading& each : readings) answers += (answers.empty() ? "{" : ", {") + each.answer() + "}";
  return "\"answers\": [" + answers + "], \"order\": " + hex(order);
}

std::string clone(const Json& job) {
  const std::string bytes = tp::File(job["samples"].text()).read_all();
  const tp::Floats samples = tp::Array{tp::DType::kFloat32, {}, bytes}.floats();
  talkport::save_voice(
      model_of(job).clone(samples, job["rate"].integer(0, INT32_MAX), job["text"].text_or("")),
      job["output"].text());
  return "\"saved\": true";
}

// Each group's requests arrive together, once the group before is done. The answer has the engine's
// calls for each group.
std::string schedule(const Json& job) {
  const tp::Bundle bundle(job["bundle"].text());
  const tp::Prompter prompter(bundle);
  talkport::LoadOptions options;
  options.threads = 1;
  const auto engine = tp::open_engine(bundle, options, {});
  tp::Scheduler scheduler(*engine, bundle.manifest);
  const auto listener = std::make_shared<tp::Listener>();
  listener->patient = job["patient"].flag(false);
  tp::Ints calls, codes;
  for (const Json& group : job["groups"].items()) {
    std::vector<std::shared_ptr<tp::Request>> requests;
    for (const Json& each : group.items()) {
      const talkport_speak_options chosen = options_of(each);
      const auto request = requests.emplace_back(std::make_shared<tp::Request>(
          bundle.manifest, prompt_of(prompter, each), tp::SamplingPlan(chosen, bundle.manifest, {}),
          chosen.max_frames));
      request->listener = listener, request->ahead = each["ahead"].flag(false);
      scheduler.add(request);
    }
    for (calls.push_back(0); !requests.front()->all_sampled(); ++calls.back()) scheduler.advance();
    for (const auto& request : requests) tp::append(codes, request->sampled);
  }
  return "\"calls\": " + hex(calls) + ", \"codes\": " + hex(codes);
}

std::string speak_together(const Json& job) {
  talkport::Model& model = model_of(job);
  std::vector<std::future<std::string>> results;
  for (const Json& each : job["jobs"].items()) {
    results.push_back(
        std::async(std::launch::async, [&model, each] { return Reading(model, each).answer(); }));
  }
  std::string answers;
  for (auto& result : results) answers += (answers.empty() ? "{" : ", {") + result.get() + "}";
  return "\"answers\": [" + answers + "]";
}

tp::Prompt prompt_of(const tp::Prompter& prompter, const Json& job) {
  std::shared_ptr<tp::Reference> voice;
  if (!job["voice"].is_null())
    voice =
        std::make_shared<tp::Reference>(tp::read_voice(job["voice"].text(), prompter.manifest()));
  tp::Script script = prompter.script(options_of(job), voice, false, [](const std::string&) {});
  script.text = job["text"].text();
  return prompter.build(script);
}

std::string prompt(const Json& job) {
  const tp::Bundle bundle(job["bundle"].text());
  const tp::Prompt made = prompt_of(tp::Prompter(bundle), job);
  return tp::join({"\"embeds\": ", hex(made.embeds), ", \"codes\": ", hex(made.codes),
                   ", \"words\": ", hex(made.words), ", \"lead\": ", made.lead,
                   ", \"room\": ", made.room, ", \"shared\": ", made.shared});
}

std::string tokenize(const Json& job) {
  try {
    const Json packed = job["packed"];
    const tp::Tokenizer tokenizer =
        packed.is_null() ? tp::Tokenizer(job["tokenizer"])
                         : tp::Tokenizer(tp::parse_safetensors(tp::File(packed.text()).read_all()));
    tp::Ints tokens;  // with -1 after each text's
    std::vector<double> seconds;
    for (const Json& text : job["texts"].items()) {
      tp::append(tokens, tokenizer.encode(text.text()));
      tokens.push_back(-1);
      seconds.push_back(10 + tp::kBudgetPace.seconds(text.text()));
    }
    return "\"tokens\": " + hex(tokens) + ", \"seconds\": " + hex(seconds);
  } catch (const tp::Unsupported& unsupported) {
    throw tp::bundle_error({unsupported.feature});
  }
}

std::string host(const Json& job) {
  const tp::Path root = job["root"].text();
  return tp::join(
      {"\"quota\": ", tp::cpu_quota(root), ", \"threads\": ", tp::default_threads(root)});
}

}  // namespace probe
