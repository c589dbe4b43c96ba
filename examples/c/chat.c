/* chat MODEL QUESTION [SETTINGS]: streams a model's answer. SETTINGS is JSON, such as {"memory": "2G"}. */
#include <snug.h>
#include <stdio.h>

int main(int argc, char** argv) {
  if (argc < 3 || argc > 4) {
    fputs("usage: chat MODEL QUESTION [SETTINGS]\n", stderr);
    return 2;
  }
  snug_model* model = snug_open(argv[1], argv[3]);
  snug_call* call = snug_chat(model, argv[2], "{\"stream\": true, \"max_tokens\": 200, \"temperature\": 0}");

  snug_status status;
  while ((status = snug_next(call, -1)) > SNUG_DONE) {
    fputs(snug_text(call, NULL), stdout);
    fflush(stdout);
  }
  if (status == SNUG_DONE) {
    putchar('\n');
  } else {
    fprintf(stderr, "%s\n", snug_text(call, NULL));
  }

  snug_free(call);
  snug_close(model);
  return status == SNUG_DONE ? 0 : status == SNUG_NO_MEMORY ? 3 : 1;
}
