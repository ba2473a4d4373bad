/* Uses talkport.h from C99, wrongly in every way that it must survive.
 * Arguments: a bundle, a voice file for it, and another bundle. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <talkport.h>

#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define REFUSED(call, words) \
  EXPECT((call) == TALKPORT_INPUT_ERROR && strstr(talkport_last_error(), words))

static void expect(int holds, const char* condition, int line) {
  if (holds) return;
  fprintf(stderr, "Line %d: %s\nLast error: %s\n", line, condition, talkport_last_error());
  exit(1);
}

static talkport_model* model;
static int chunks;

static int count(const talkport_chunk* chunk, void* cancel_at) {
  EXPECT(chunk->samples > 0 && fabs(chunk->audio[chunk->samples - 1]) <= 1);
  EXPECT(chunk->codes[chunk->frames * chunk->codebooks - 1] >= 0);
  ++chunks;
  return cancel_at && chunks == *(int*)cancel_at;
}

static talkport_speak_options fresh(void) {
  talkport_speak_options options;
  talkport_speak_defaults(&options, sizeof options);
  return options;
}

static talkport_speak_options defaults(void) {
  talkport_speak_options options = fresh();
  options.seed = 1; /* with some seeds, the model stops before max_frames */
  options.top_k = 5;
  options.max_frames = 6;
  options.raw = 1;
  return options;
}

static talkport_status say(const char* text, talkport_speak_options options) {
  return talkport_speak(model, text, &options, count, NULL, NULL);
}

static int reenter(const talkport_chunk* chunk, void* path) {
  talkport_voice* voice;
  (void)chunk;
  EXPECT(say("Hi.", defaults()) == TALKPORT_OK);
  EXPECT(talkport_voice_load(model, path, &voice) == TALKPORT_OK);
  talkport_voice_free(voice);
  return 1;
}

static void null_arguments(const char* folder, const char* voice_file) {
  talkport_model* other = model;
  talkport_voice* voice = (talkport_voice*)model;
  talkport_finish finish = TALKPORT_FINISH_STOP;
  REFUSED(talkport_load(NULL, NULL, &other), "folder is NULL");
  EXPECT(!other);
  REFUSED(talkport_load(folder, NULL, NULL), "model is NULL");
  REFUSED(talkport_voice_load(NULL, voice_file, &voice), "model is NULL");
  EXPECT(!voice);
  REFUSED(talkport_voice_load(model, NULL, &voice), "path is NULL");
  REFUSED(talkport_voice_load(model, voice_file, NULL), "voice is NULL");
  REFUSED(talkport_speak(NULL, "Hi.", NULL, count, NULL, &finish), "model is NULL");
  EXPECT(finish == TALKPORT_FINISH_NONE);
  REFUSED(talkport_speak(model, NULL, NULL, count, NULL, NULL), "text is NULL");
  REFUSED(talkport_speak(model, "Hi.", NULL, NULL, NULL, NULL), "on_chunk is NULL");
  EXPECT(!talkport_sample_rate(NULL) && !talkport_speaker(NULL, 0) && !talkport_language(NULL, 0));
  EXPECT(!strcmp(talkport_language(model, 0), "auto") && !talkport_language(model, (size_t)-1));
  talkport_load_defaults(NULL, sizeof(talkport_load_options));
  talkport_speak_defaults(NULL, sizeof(talkport_speak_options));
  talkport_model_free(NULL);
  talkport_voice_free(NULL);
}

static void invalid_utf8(void) {
  /* A stray byte, a cut character, an overlong form, a surrogate, and one past U+10FFFF. */
  const char* texts[] = {"Hi \xff", "Hi \xe4\xbd", "Hi \xc0\xaf", "Hi \xed\xa0\x80",
                         "Hi \xf4\x90\x80\x80"};
  for (size_t i = 0; i < sizeof texts / sizeof *texts; ++i) {
    talkport_speak_options options = defaults();
    REFUSED(say(texts[i], options), "text is not valid UTF-8 (see byte 3)");
    options.language = texts[i];
    REFUSED(say("Hi.", options), "language is not valid UTF-8");
    options.instruct = texts[i];
    REFUSED(say("Hi.", options), "instruction is not valid UTF-8");
  }
}

static void bad_options(const char* folder) {
  talkport_model* other;
  talkport_load_options load = {0};
  talkport_speak_options options = {0};
  struct {
    talkport_speak_options known;
    double added;
  } newer;
  REFUSED(talkport_load(folder, &load, &other), "size of 0");
  REFUSED(say("Hi.", options), "size of 0");
  talkport_speak_defaults(&newer.known, sizeof newer);
  REFUSED(talkport_speak(model, "Hi.", &newer.known, count, NULL, NULL), "as new as the header");
  talkport_load_defaults(&load, sizeof load);
  load.threads = 0;
  REFUSED(talkport_load(folder, &load, &other), "threads is 0");
  load.threads = 1;
  load.device = 0;
  REFUSED(talkport_load(folder, &load, &other), "exported for the CPU");
  load.device = TALKPORT_DEFAULT;
  load.max_batch = 0;
  REFUSED(talkport_load(folder, &load, &other), "max_batch is 0");
  options = defaults();
  options.speed = NAN;
  REFUSED(say("Hi.", options), "speed is");
  options = defaults();
  options.temperature = NAN;
  REFUSED(say("Hi.", options), "temperature is");
  EXPECT(fresh().seed != fresh().seed);
}

static void cancellation(char* voice_file) {
  const talkport_speak_options options = defaults();
  talkport_finish finish;
  for (int cancel_at = 1; cancel_at <= 3; ++cancel_at) {
    chunks = 0;
    EXPECT(talkport_speak(model, "Hi.", &options, count, &cancel_at, &finish) ==
           TALKPORT_CANCELLED);
    EXPECT(chunks == cancel_at && finish == TALKPORT_FINISH_NONE);
  }
  EXPECT(talkport_speak(model, "Hi.", NULL, reenter, voice_file, NULL) == TALKPORT_CANCELLED);
  EXPECT(talkport_speak(model, "Hi.", &options, count, NULL, &finish) == TALKPORT_OK);
  EXPECT(finish == TALKPORT_FINISH_MAX_FRAMES);
}

static void bad_streams(void) {
  const talkport_speak_options options = defaults();
  talkport_stream* stream = (talkport_stream*)model;
  const talkport_chunk* chunk;
  REFUSED(talkport_stream_open(NULL, NULL, NULL, &stream), "model is NULL");
  EXPECT(!stream);
  REFUSED(talkport_stream_open(model, NULL, NULL, NULL), "stream is NULL");
  REFUSED(talkport_stream_open(model, " ", NULL, &stream), "text is empty");
  REFUSED(talkport_stream_add_text(NULL, "a", 1), "stream is NULL");
  REFUSED(talkport_stream_flush(NULL), "stream is NULL");
  REFUSED(talkport_stream_finish(NULL), "stream is NULL");
  REFUSED(talkport_stream_read(NULL, 0, &chunk, NULL), "stream is NULL");
  talkport_stream_cancel(NULL);
  talkport_stream_free(NULL);

  EXPECT(talkport_stream_open(model, NULL, &options, &stream) == TALKPORT_OK);
  REFUSED(talkport_stream_read(stream, 0, NULL, NULL), "chunk is NULL");
  REFUSED(talkport_stream_add_text(stream, NULL, 1), "text is NULL");
  EXPECT(talkport_stream_add_text(stream, NULL, 0) == TALKPORT_OK);
  EXPECT(talkport_stream_read(stream, 2, &chunk, NULL) == TALKPORT_NEED_TEXT && !chunk);
  EXPECT(talkport_stream_add_text(stream, "Hi \xe4", 4) == TALKPORT_OK);
  REFUSED(talkport_stream_add_text(stream, "no", 2), "not valid UTF-8");
  EXPECT(talkport_stream_add_text(stream, "\xe4", 1) == TALKPORT_OK);
  EXPECT(talkport_stream_add_text(stream, "\xbd\xa0\xe5", 3) == TALKPORT_OK);
  REFUSED(talkport_stream_finish(stream), "ends inside a character");
  REFUSED(talkport_stream_add_text(stream, "a", 1), "is finished");
  EXPECT(talkport_stream_read(stream, 0, &chunk, NULL) == TALKPORT_OK);
  EXPECT(!strcmp(chunk->text, "Hi \xe4\xbd\xa0"));
  talkport_stream_free(stream);

  EXPECT(talkport_stream_open(model, NULL, NULL, &stream) == TALKPORT_OK);
  EXPECT(talkport_stream_finish(stream) == TALKPORT_OK);
  for (int i = 0; i < 2; ++i) REFUSED(talkport_stream_read(stream, -1, &chunk, NULL), "is empty");
  talkport_stream_free(stream);
}

static void bad_clips(void) {
  static float clip[4000];
  talkport_voice* voice = (talkport_voice*)model;
  REFUSED(talkport_voice_clone(NULL, clip, 4000, 16000, NULL, &voice), "model is NULL");
  EXPECT(!voice);
  REFUSED(talkport_voice_clone(model, NULL, 4000, 16000, NULL, &voice), "samples is NULL");
  REFUSED(talkport_voice_clone(model, clip, 4000, 16000, NULL, NULL), "voice is NULL");
  REFUSED(talkport_voice_clone(model, clip, 4000, -1, NULL, &voice), "rate of -1");
  REFUSED(talkport_voice_clone(model, NULL, 0, 16000, NULL, &voice), "lasts 0 s");
  REFUSED(talkport_voice_clone(model, clip, (size_t)-1, 16000, NULL, &voice), "lasts");
  REFUSED(talkport_voice_clone(model, clip, 4000, 16000, NULL, &voice), "is silent");
  clip[9] = INFINITY;
  REFUSED(talkport_voice_clone(model, clip, 4000, 16000, NULL, &voice), "NaN or infinity");
  clip[9] = 0.5f;
  REFUSED(talkport_voice_clone(model, clip, 4000, 16000, "\xff", &voice), "not valid UTF-8");
  EXPECT(talkport_voice_clone(model, clip, 4000, 16000, "Hi.", &voice) == TALKPORT_OK);
  REFUSED(talkport_voice_save(NULL, "a"), "voice is NULL");
  REFUSED(talkport_voice_save(voice, NULL), "path is NULL");
  REFUSED(talkport_voice_save(voice, "no such folder/a.voice"), "Cannot write");
  talkport_voice_free(voice);
}

static void voice_outlives_its_model(const char* voice_file, const char* other_folder) {
  talkport_speak_options options = defaults();
  talkport_voice* voice;
  EXPECT(talkport_voice_load(model, voice_file, &voice) == TALKPORT_OK);
  options.voice = voice;
  EXPECT(say("Hi.", options) == TALKPORT_OK);
  talkport_model_free(model);
  EXPECT(talkport_load(other_folder, NULL, &model) == TALKPORT_OK);
  REFUSED(say("Hi.", options), "another bundle");
  talkport_voice_free(voice);
}

/* A released program has these numbers built in. */
static void layout(void) {
  if (sizeof(void*) != 8) return;
  EXPECT(offsetof(talkport_load_options, device) == 12 &&
         offsetof(talkport_load_options, user) == 24);
  EXPECT(offsetof(talkport_speak_options, seed) == 48 &&
         offsetof(talkport_speak_options, top_k) == 96);
  EXPECT(offsetof(talkport_speak_options, max_frames) == 108);
  EXPECT(offsetof(talkport_chunk, codes) == 16 && offsetof(talkport_chunk, codebooks) == 32);
}

/* The bundle must be one that never stops among its best few codes. */
static void unnoticed_cut(const char* folder, const talkport_load_options* silent) {
  talkport_speak_options options = defaults();
  talkport_model* endless = NULL;
  options.max_frames = TALKPORT_DEFAULT;
  EXPECT(talkport_load(folder, silent, &endless) == TALKPORT_OK);
  EXPECT(talkport_speak(endless, "Hi.", &options, count, NULL, NULL) == TALKPORT_CUT_SHORT);
  talkport_model_free(endless);
}

int main(int argc, char** argv) {
  talkport_load_options options;
  EXPECT(argc == 4 && !*talkport_last_error());
  talkport_load_defaults(&options, sizeof options);
  options.threads = 1;
  options.on_warning = NULL;
  EXPECT(talkport_load(argv[1], &options, &model) == TALKPORT_OK);
  layout();
  null_arguments(argv[1], argv[2]);
  invalid_utf8();
  bad_options(argv[1]);
  EXPECT(chunks == 0);
  cancellation(argv[2]);
  bad_streams();
  bad_clips();
  unnoticed_cut(argv[3], &options);
  voice_outlives_its_model(argv[2], argv[3]);
  talkport_model_free(model);
  puts(talkport_version());
  return 0;
}
