/* snug's C API. docs/library.md lists the settings, options and results.
 *
 * A model runs in processes of its own, so no file, request or lack of memory can end yours. All work is a call: start
 * it, read it with snug_next, and free it. Only snug_next waits for the work, and only it reports a failure.
 *
 * Settings, options and results are JSON objects in UTF-8, to which later versions only add. NULL stands for {}.
 * Arguments are copied. Any number of threads may use a model, and one at a time a call. */
#ifndef SNUG_H
#define SNUG_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct snug_model snug_model;
typedef struct snug_call snug_call;

/* Later versions may add values: a positive one means that more follows, and a negative one is a failure. */
typedef int32_t snug_status;
enum {
  SNUG_WAITING = 2,    /* the time was up first */
  SNUG_PIECE = 1,      /* of a streamed answer */
  SNUG_DONE = 0,       /* with the result, unless that came in pieces */
  SNUG_FAILED = -1,    /* for none of the causes below */
  SNUG_INVALID = -2,   /* a setting or the request makes no sense, or the model cannot do that */
  SNUG_NOT_FOUND = -3, /* there is no such model here, and it was not to be fetched */
  SNUG_NO_MEMORY = -4, /* it does not fit */
  SNUG_TOO_LONG = -5,  /* the prompt is longer than the context */
  SNUG_CANCELLED = -6  /* by snug_cancel or snug_close */
};

const char* snug_version(void);

/* `name` is a GGUF file's path, a name in the store, or hf.co/OWNER/REPO[:QUANT]. Nothing is read before the first
 * call.
 *
 * This and the functions that start a call give NULL only if your process cannot allocate. That needs no check: every
 * function takes NULL, and snug_next then gives SNUG_NO_MEMORY. */
snug_model* snug_open(const char* name, const char* settings);

/* Cancels the model's calls, which must still be freed, and returns once its memory is back. */
void snug_close(snug_model* model);

/* Where each byte would go, or SNUG_NO_MEMORY with the figures. It loads nothing. */
snug_call* snug_plan(snug_model* model, const char* options);

/* The sizes, abilities and metadata. It loads nothing. */
snug_call* snug_describe(snug_model* model, const char* options);

/* Loads the weights now, and gives their plan. Otherwise the first call that needs them does. */
snug_call* snug_load(snug_model* model, const char* options);

/* These take the options, and give the results, of OpenAI's completions, chat completions and embeddings. The text may
 * be NULL if the options hold `prompt`, `messages` or `input`. A `message` is the user's, and follows `messages`. */
snug_call* snug_generate(snug_model* model, const char* prompt, const char* options);
snug_call* snug_chat(snug_model* model, const char* message, const char* options);
snug_call* snug_embed(snug_model* model, const char* text, const char* options);

/* Between any bytes and tokens, which may be NULL if the options hold `tokens`. They load nothing. */
snug_call* snug_tokenize(snug_model* model, const char* bytes, size_t size, const char* options);
snug_call* snug_detokenize(snug_model* model, const int32_t* tokens, size_t count, const char* options);

/* Waits for the call's next event, for ever if the time is negative. Once it has given SNUG_DONE or a failure, it gives
 * that again. The work goes on whether or not anyone waits. */
snug_status snug_next(snug_call* call, int32_t milliseconds);

/* These read the latest event. What they give lasts until the next snug_next or snug_free. `size` and `count` may be
 * NULL. An event that lacks the thing gives "", "{}", or a count of 0. */
const char* snug_json(snug_call* call);
const char* snug_text(snug_call* call, size_t* size); /* of the answer, the tokens or the failure; a NUL follows it */
const int32_t* snug_tokens(snug_call* call, size_t* count);
const float* snug_vector(snug_call* call, size_t input, size_t* count);

/* Stops the work. Any thread may do so, also while another is in snug_next. */
void snug_cancel(snug_call* call);

/* Stops the work too. */
void snug_free(snug_call* call);

#ifdef __cplusplus
}
#endif

#endif
