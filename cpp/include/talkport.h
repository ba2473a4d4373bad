/* talkport: text in, streamed speech out, from a bundle made by `talkport export`.
 *
 * Strings are UTF-8 and end in a zero byte. The library keeps no pointer that it is given beyond
 * the call, other than the warning callback and its `user`.
 *
 * A program built against this header keeps working with every later release. Structs grow only at
 * their end, and enums may gain values: take an unknown status for a failure, and an unknown finish
 * for speech that was cut short.
 */
#ifndef TALKPORT_H
#define TALKPORT_H

#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32) && defined(TALKPORT_BUILDING)
#define TALKPORT_API __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32)
#define TALKPORT_API __attribute__((visibility("default")))
#else
#define TALKPORT_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* In a numeric option other than the seed: leave the choice to the library or to the model. */
#define TALKPORT_DEFAULT (-1)

typedef enum talkport_status {
  TALKPORT_OK = 0,
  TALKPORT_CANCELLED = 1,    /* the stream was cancelled, or the chunk callback asked to stop */
  TALKPORT_INPUT_ERROR = 2,  /* an argument, the text, an option or a voice file cannot be used */
  TALKPORT_BUNDLE_ERROR = 3, /* the bundle is missing, damaged or too new */
  TALKPORT_ENGINE_ERROR = 4, /* a back end is unavailable, or a stage failed while running */
  TALKPORT_OUT_OF_MEMORY = 5,
  TALKPORT_CUT_SHORT = 6,            /* the speech was cut, and there was no `finish` to say so */
  TALKPORT_NEED_TEXT = 7,            /* only from talkport_stream_read, and no failure */
  TALKPORT_END = 8,                  /* likewise */
  TALKPORT_STATUS_RANGE = 0x7fffffff /* never returned: it fixes the type's size */
} talkport_status;

/* One line on the calling thread's latest failure, or "" if there was none. The library owns it,
 * and it lasts until that thread's next failure. */
TALKPORT_API const char* talkport_last_error(void);

/* The library's release, such as "0.1.0". It lasts for ever. */
TALKPORT_API const char* talkport_version(void);

/* ---- Models ---- */

/* A loaded bundle. Any number of threads may use it at once. Its streams share one batch, and their
 * readers take turns to compute it. Separate models run side by side. */
typedef struct talkport_model talkport_model;

/* Told of an ignored option, or of speech that was cut short, on the thread whose call caused it.
 * `message` lasts until this returns. */
typedef void (*talkport_warning_callback)(const char* message, void* user);

typedef struct talkport_load_options {
  size_t size;     /* set by talkport_load_defaults */
  int32_t threads; /* for a CPU bundle; by default one for each physical core that it may use */
  int32_t device;  /* for a GPU bundle: which GPU, counted from 0 */
  talkport_warning_callback on_warning; /* by default it prints to stderr; NULL is silence */
  void* user;        /* for on_warning, until the model and its streams are freed */
  int32_t max_batch; /* the most segments that are made at once; by default the bundle's */
} talkport_load_options;

/* Call as talkport_load_defaults(&options, sizeof options), before setting any field. */
TALKPORT_API void talkport_load_defaults(talkport_load_options* options, size_t size);

/* Checks and loads the bundle in `folder`, whose files must stay as they are while it is loaded.
 * `options` may be NULL. On success the caller owns `*model`; otherwise that is NULL. */
TALKPORT_API talkport_status talkport_load(const char* folder, const talkport_load_options* options,
                                           talkport_model** model);

/* No other call may be using `model`. Its open streams keep it loaded. NULL is ignored. */
TALKPORT_API void talkport_model_free(talkport_model* model);

/* In hertz, or 0 if `model` is NULL. */
TALKPORT_API int32_t talkport_sample_rate(const talkport_model* model);

/* The name at `index`, counted from 0, or NULL after the last. It lasts as long as the model. */
TALKPORT_API const char* talkport_speaker(const talkport_model* model, size_t index);
TALKPORT_API const char* talkport_language(const talkport_model* model, size_t index);

/* ---- Voices ---- */

/* A cloned voice, ready for one bundle. It never changes, so threads may share it. */
typedef struct talkport_voice talkport_voice;

/* Reads a file made by `talkport voice`. On success the caller owns `*voice`, and may free it
 * before or after the model; otherwise it is NULL. */
TALKPORT_API talkport_status talkport_voice_load(talkport_model* model, const char* path,
                                                 talkport_voice** voice);

/* The voice of `count` mono `samples` in [-1, 1], at `sample_rate` hertz. `transcript` is what they
 * say; only for Qwen3-TTS may it be NULL. `*voice` is as for talkport_voice_load. */
TALKPORT_API talkport_status talkport_voice_clone(talkport_model* model, const float* samples,
                                                  size_t count, int32_t sample_rate,
                                                  const char* transcript, talkport_voice** voice);

/* Writes a voice file, which appears whole or not at all. */
TALKPORT_API talkport_status talkport_voice_save(const talkport_voice* voice, const char* path);

/* No other call may be using `voice`. Open streams keep what they need of it. NULL is ignored. */
TALKPORT_API void talkport_voice_free(talkport_voice* voice);

/* ---- Speech ---- */

/* A NULL pointer or TALKPORT_DEFAULT stands for the model's own choice. */
typedef struct talkport_speak_options {
  size_t size;                 /* set by talkport_speak_defaults */
  const char* speaker;         /* one of talkport_speaker's, in any case */
  const char* language;        /* one of talkport_language's, or a code such as "en-US" */
  const char* instruct;        /* how to speak, the scene, or the user's turn */
  const char* layout;          /* "whole" or "streamed": how the model is shown the text */
  const talkport_voice* voice; /* loaded for this bundle */
  uint64_t seed;               /* chosen by talkport_speak_defaults; change it for another take */
  double temperature;          /* 0 to 100 */
  double top_p;                /* above 0 and at most 1 */
  double repetition_penalty;   /* 0.01 to 100 */
  double predictor_temperature;
  double predictor_top_p;
  int32_t top_k; /* 0 is no limit */
  int32_t predictor_top_k;
  int32_t greedy;     /* a flag, 0 by default: every code is an arg-max */
  int32_t max_frames; /* for all segments; replaces the limit that is derived from the text */
  double speed;       /* 0.25 to 4; the pitch stays as it is */
  /* These are flags too. */
  int32_t raw;         /* the bare model: no clean-up, splitting, trimming or retries */
  int32_t plain;       /* the text is not a chatbot's Markdown, so its marks stay */
  int32_t fresh_voice; /* an invented voice is not kept from one segment to the next */
  int32_t retry;       /* each chunk is a whole segment, which is tried again if it is cut short */
} talkport_speak_options;

/* Call as talkport_speak_defaults(&options, sizeof options), before setting any field. */
TALKPORT_API void talkport_speak_defaults(talkport_speak_options* options, size_t size);

/* The next stretch of speech. It and all that it points to last until the callback returns, or
 * until its stream is read again or freed. Either array can be empty: a codec may lag behind its
 * codes, and silence between segments is trimmed or added. */
typedef struct talkport_chunk {
  const float* audio; /* [samples]: mono, in [-1, 1] */
  size_t samples;
  const int32_t* codes; /* [frames][codebooks] */
  size_t frames;
  size_t codebooks;
  const char* text; /* of its segment, as far as that has come */
  int32_t ends_segment;
} talkport_chunk;

/* Runs on the thread that called talkport_speak, which waits for it. Returns 0 to go on, or
 * anything else to cancel. It must not leave by longjmp. */
typedef int (*talkport_chunk_callback)(const talkport_chunk* chunk, void* user);

typedef enum talkport_finish {
  TALKPORT_FINISH_NONE = 0,          /* the call failed or was cancelled */
  TALKPORT_FINISH_STOP = 1,          /* the model ended the speech */
  TALKPORT_FINISH_MAX_FRAMES = 2,    /* the caller's own limit was reached */
  TALKPORT_FINISH_BUDGET = 3,        /* cut short: it ran far longer than its text should take */
  TALKPORT_FINISH_CONTEXT = 4,       /* cut short: the bundle's context is full */
  TALKPORT_FINISH_EARLY_STOP = 5,    /* cut short: the model stopped before it had read the text */
  TALKPORT_FINISH_RANGE = 0x7fffffff /* never returned: it fixes the type's size */
} talkport_finish;

/* Speaks a `text` of up to 16 million characters, and returns after the last chunk. Bad input fails
 * before the first. `options` and `finish` may be NULL. The model stays usable whatever the status.
 */
TALKPORT_API talkport_status talkport_speak(talkport_model* model, const char* text,
                                            const talkport_speak_options* options,
                                            talkport_chunk_callback on_chunk, void* user,
                                            talkport_finish* finish);

/* ---- Streams ---- */

/* One speech, made from its first read on. Any thread may push text or cancel, and never waits for
 * the speech, while one thread at a time reads. */
typedef struct talkport_stream talkport_stream;

/* A stream of the whole `text` or, if that is NULL, of the text that will be added. `options` may
 * be NULL. On success the caller owns `*stream`; otherwise that is NULL. */
TALKPORT_API talkport_status talkport_stream_open(talkport_model* model, const char* text,
                                                  const talkport_speak_options* options,
                                                  talkport_stream** stream);

/* `size` more bytes of the text, cut anywhere, even inside a character. They need no zero byte.
 * What the model cannot say fails a later read, and the sentences just before it may go unspoken.
 */
TALKPORT_API talkport_status talkport_stream_add_text(talkport_stream* stream, const char* text,
                                                      size_t size);

/* All the text so far is spoken, without waiting for more. A reader that has waited a moment after
 * what looks like a sentence's end does this by itself. */
TALKPORT_API talkport_status talkport_stream_flush(talkport_stream* stream);

/* No more text will come. */
TALKPORT_API talkport_status talkport_stream_finish(talkport_stream* stream);

/* Computes, on this thread, until the stream has a chunk. The model's other streams that have been
 * read move on with it. It returns:
 *   TALKPORT_OK         with `*chunk`, which is otherwise NULL;
 *   TALKPORT_NEED_TEXT  if it has waited `wait_ms` for more text; a negative wait has no limit;
 *   TALKPORT_END        with `*finish`, after the last chunk;
 *   or a failure, such as TALKPORT_CANCELLED, which every later read repeats.
 * If `finish` is NULL, speech that was cut short ends in TALKPORT_CUT_SHORT. */
TALKPORT_API talkport_status talkport_stream_read(talkport_stream* stream, int32_t wait_ms,
                                                  const talkport_chunk** chunk,
                                                  talkport_finish* finish);

/* A read that is under way returns within a frame, a chunk of the codec or a piece of prefill, once
 * it has had its turn. It is safe in any thread, but not in a signal handler. NULL is ignored. */
TALKPORT_API void talkport_stream_cancel(talkport_stream* stream);

/* Cancels it too. No other call may be using `stream`. NULL is ignored. */
TALKPORT_API void talkport_stream_free(talkport_stream* stream);

#ifdef __cplusplus
}
#endif

#endif /* TALKPORT_H */
