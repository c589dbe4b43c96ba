// library_user MODEL: uses every function of snug.h, on a model that says "polly " for ever. Names what goes wrong.
#include <snug.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <memory>
#include <string>
#include <thread>
#include <vector>

namespace {

std::atomic<int> failures = 0;

void check(bool holds, const char* condition, int line) {
  if (holds) return;
  ++failures;
  std::fprintf(stderr, "line %d: %s\n", line, condition);
}
#define CHECK(condition) check(condition, #condition, __LINE__)

constexpr const char* three_words = R"({"temperature": 0, "repeat_penalty": 1, "max_tokens": 3, "model": "other"})";
constexpr const char* endless = R"({"temperature": 0, "repeat_penalty": 1, "stream": true})";

class Call {
 public:
  explicit Call(snug_call* call) : call_(call, snug_free) {}
  snug_call* get() const { return call_.get(); }
  snug_status next(int milliseconds = -1) const { return snug_next(get(), milliseconds); }
  bool gives(const std::string& text) const { return next() == SNUG_DONE && this->text() == text; }
  bool fails(snug_status status, const char* words) const { return next() == status && has(text(), words); }
  bool holds(const char* json) const { return has(snug_json(get()), json); }

  std::string text() const {
    std::size_t size = 0;
    const char* bytes = snug_text(get(), &size);
    return {bytes, size};
  }

 private:
  static bool has(const std::string& text, const char* words) { return text.find(words) != std::string::npos; }
  std::unique_ptr<snug_call, decltype(&snug_free)> call_;
};

void answers(snug_model* model) {
  const Call plan(snug_plan(model, nullptr));
  CHECK(plan.next() == SNUG_DONE && plan.holds(R"("fits":true)") && plan.next() == SNUG_DONE);
  const Call description(snug_describe(model, R"({"colour": 1})"));
  CHECK(description.next() == SNUG_DONE && description.holds(R"("bos_token":1)") && description.holds("colour"));
  CHECK(Call(snug_load(model, " ")).next() == SNUG_DONE);
  CHECK(Call(snug_generate(model, "\"a\"\n\xff", three_words)).gives("polly polly polly "));

  const Call chat(snug_chat(model, "hi", R"({"messages": [{"role": "system", "content": "a"}], "temperature": 0,
                                             "repeat_penalty": 1, "max_tokens": 2, "stream": true, "n": 2})"));
  std::string text;
  while (chat.next() == SNUG_PIECE) text += chat.text();
  CHECK(text == "polly polly " && chat.gives(""));

  const Call embedding(snug_embed(model, nullptr, R"({"input": ["a", "b"], "dimensions": 7})"));
  std::size_t count = 0;
  CHECK(embedding.next() == SNUG_DONE && snug_vector(embedding.get(), 1, &count) != nullptr && count == 7);
  CHECK(snug_vector(embedding.get(), 2, &count) == nullptr && count == 0);
}

void tokens_hold_any_bytes(snug_model* model) {
  const std::string bytes("a\0\xff</s>", 7);
  const Call tokenized(snug_tokenize(model, bytes.data(), bytes.size(), R"({"parse_special": true})"));
  CHECK(tokenized.next() == SNUG_DONE);
  std::size_t count = 0;
  const std::int32_t* tokens = snug_tokens(tokenized.get(), &count);
  CHECK(count == 4);
  CHECK(Call(snug_detokenize(model, tokens, count, R"({"special": true})")).gives(bytes));
  CHECK(Call(snug_detokenize(model, tokens, count, nullptr)).gives(bytes.substr(0, 3)));
}

void bad_calls_name_their_cause(snug_model* model) {
  CHECK(Call(snug_generate(model, "a", "{")).fails(SNUG_INVALID, "line 1"));
  CHECK(Call(snug_generate(model, "a", "[]")).fails(SNUG_INVALID, "must be an object"));
  CHECK(Call(snug_generate(model, "a", R"({"prompt": "b"})")).fails(SNUG_INVALID, "not both"));
  CHECK(Call(snug_generate(model, nullptr, nullptr)).fails(SNUG_INVALID, "prompt"));
  CHECK(Call(snug_chat(model, "a", R"({"messages": 1})")).fails(SNUG_INVALID, "must be a list"));
  CHECK(Call(snug_tokenize(model, nullptr, 1, nullptr)).fails(SNUG_INVALID, "NULL"));
  CHECK(Call(snug_detokenize(model, std::array{-1}.data(), 1, nullptr)).fails(SNUG_INVALID, "-1"));
  const std::string huge(65 << 20, 'a');
  CHECK(Call(snug_tokenize(model, huge.data(), huge.size(), nullptr)).fails(SNUG_INVALID, "the limit of 64"));
  const Call too_long(snug_generate(model, huge.c_str() + huge.size() - 70000, nullptr));
  CHECK(too_long.fails(SNUG_TOO_LONG, "65536") && too_long.holds(R"("tokens":70001)"));
  CHECK(Call(snug_load(nullptr, nullptr)).fails(SNUG_NO_MEMORY, "out of memory"));
}

bool fails_to_load(const char* name, const char* settings, snug_status status, const char* words) {
  snug_model* model = snug_open(name, settings);
  const bool fails = Call(snug_load(model, nullptr)).fails(status, words);
  snug_close(model);
  return fails;
}

void bad_models_name_their_cause(const char* name) {
  CHECK(fails_to_load(nullptr, nullptr, SNUG_INVALID, "empty"));
  CHECK(fails_to_load("absent.gguf", nullptr, SNUG_NOT_FOUND, "absent.gguf"));
  CHECK(fails_to_load("absent", R"({"pull": false})", SNUG_NOT_FOUND, "`pull` is off"));
  CHECK(fails_to_load(name, "{", SNUG_INVALID, "the settings"));
  CHECK(fails_to_load(name, R"({"context": 1})", SNUG_INVALID, "ctx, parallel"));
  CHECK(fails_to_load(name, R"({"min_speed": "fast"})", SNUG_INVALID, "min_speed: \"fast\""));
  CHECK(fails_to_load(name, R"({"memory": 1000000})", SNUG_NO_MEMORY, "MiB"));
}

void threads_share_a_model(snug_model* model) {
  std::vector<std::jthread> threads;
  threads.reserve(8);
  for (int i = 0; i < 8; ++i) {
    threads.emplace_back([model] {
      CHECK(Call(snug_generate(model, "abandoned", endless)).next() == SNUG_PIECE);
      CHECK(Call(snug_generate(model, "a", three_words)).gives("polly polly polly "));
    });
  }
}

void cancelling_and_closing_end_a_wait(snug_model* model) {
  const char* long_answer = R"({"temperature": 0, "repeat_penalty": 1})";
  const Call cancelled(snug_generate(model, "a", long_answer));
  const Call closed(snug_generate(model, "b", long_answer));
  CHECK(cancelled.next(0) == SNUG_WAITING && cancelled.text().empty());
  const std::jthread first([&] { CHECK(cancelled.fails(SNUG_CANCELLED, "cancelled")); });
  const std::jthread second([&] { CHECK(closed.fails(SNUG_CANCELLED, "closed")); });
  snug_cancel(cancelled.get());
  snug_close(model);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  snug_model* model = snug_open(argv[1], R"({"ctx": 65536, "devices": ["cpu"], "threads": null})");
  std::thread([model] { answers(model); }).join();  // the model outlives the thread that first used it
  tokens_hold_any_bytes(model);
  bad_calls_name_their_cause(model);
  bad_models_name_their_cause(argv[1]);
  threads_share_a_model(model);
  cancelling_and_closing_end_a_wait(model);
  std::printf("%s\n", snug_version());
  return failures == 0 ? 0 : 1;
}
