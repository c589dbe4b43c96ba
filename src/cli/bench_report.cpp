#include "cli/bench_report.h"

#include <fmt/core.h>

#include <algorithm>

#include "cli/views.h"
#include "json/value.h"

namespace snug::cli {
namespace {

// The part of the work by which a test is judged.
using Measure = double Work::*;
constexpr Measure by_arithmetic = &Work::multiply_adds;
constexpr Measure by_reading = &Work::bytes;

double quotient(double a, double b) { return b > 0 ? a / b : 0; }

double limit_share(const BenchResult& result, const TestResult& test, Measure by) {
  return quotient(test.work.*by * test.mean, result.limit.*by);
}

double limit_share(const BenchResult& result, const ProfileRow& row, Measure by) {
  return quotient(row.work.*by, row.seconds * result.limit.*by);
}

double check_cost(const BenchResult& result) { return quotient(result.check.pass_seconds, result.gen.pass_seconds); }

std::string test_view(std::string_view name, int tokens, int runs, const TestResult& test, double share) {
  if (test.mean == 0) return "";
  return fmt::format("{:<12}{}{} tokens/s, over {}{}\n", name, format_speed(test.mean),
                     runs > 1 ? " ± " + format_speed(test.deviation) : "", counted(tokens, "token"),
                     share > 0 ? fmt::format(": {:.0f}% of the limit", 100 * share) : "");
}

std::string profile_view(std::string_view name, const BenchResult& result, const TestResult& test, Measure by) {
  if (test.profile.empty()) return "";
  double total = 0;
  std::size_t name_width = name.size();
  std::size_t type_width = 4;
  for (const ProfileRow& row : test.profile) {
    total += row.seconds;
    name_width = std::max(name_width, row.name.size());
    type_width = std::max(type_width, row.types.size());
  }
  std::string text =
      fmt::format("\n{:<{}}  {:<{}}  ms a token  of time  of limit\n", name, name_width, "type", type_width);
  for (const ProfileRow& row : test.profile) {
    const double share = limit_share(result, row, by);
    text += fmt::format("{:<{}}  {:<{}}  {:10.3f}  {:6.1f}%{}\n", row.name, name_width, row.types, type_width,
                        1e3 * row.seconds, 100 * row.seconds / total,
                        share > 0 ? fmt::format("  {:7.0f}%", 100 * share) : "");
  }
  return printable(text);
}

json::Array profile_json(const BenchResult& result, const TestResult& test, Measure by) {
  json::Array rows;
  for (const ProfileRow& row : test.profile) {
    rows.emplace_back(json::Object{{"operation", row.name},
                                   {"type", row.types},
                                   {"seconds_per_token", row.seconds},
                                   {"limit_share", limit_share(result, row, by)}});
  }
  return rows;
}

}  // namespace

std::string bench_view(const BenchOptions& tests, const BenchResult& result) {
  const plan::Plan& plan = result.plan;
  std::string text = fmt::format("Setup       {}, {}, depth {}, {}\n", counted(plan.threads, "thread"),
                                 counted(plan.parallel, "sequence"), tests.depth, counted(tests.repeat, "run"));
  text +=
      test_view("Prompt", tests.prompt, tests.repeat, result.prompt, limit_share(result, result.prompt, by_arithmetic));
  text += test_view("Generation", tests.gen, tests.repeat, result.gen, limit_share(result, result.gen, by_reading));
  if (tests.check > 0) {
    text += fmt::format("Checking    {} costs {:.2f} times a generated one\n", counted(tests.check, "drafted token"),
                        check_cost(result));
  }
  if (result.limit.bytes > 0) {
    text += fmt::format("Limits      {:.0f} G multiply-adds/s for prompts, {:.1f} GB/s for generation\n",
                        result.limit.multiply_adds / 1e9, result.limit.bytes / 1e9);
  }
  text += fmt::format("Memory      {} at the peak, of {} planned\n", format_bytes(result.peak_bytes),
                      format_bytes(plan.devices.front().total()));
  return text + profile_view("Prompt", result, result.prompt, by_arithmetic) +
         profile_view("Generation", result, result.gen, by_reading) +
         profile_view("Checking", result, result.check, by_reading);
}

std::string bench_json(const BenchOptions& tests, const BenchResult& result) {
  json::Object object{{"prompt_tokens_per_second", result.prompt.mean},
                      {"gen_tokens_per_second", result.gen.mean},
                      {"peak_bytes", result.peak_bytes},
                      {"planned_bytes", result.plan.devices.front().total()},
                      {"context", result.plan.context},
                      {"threads", result.plan.threads},
                      {"prompt_multiply_adds_per_token", result.prompt.work.multiply_adds},
                      {"gen_bytes_per_token", result.gen.work.bytes},
                      {"limit_multiply_adds_per_second", result.limit.multiply_adds},
                      {"limit_bytes_per_second", result.limit.bytes},
                      {"prompt_limit_share", limit_share(result, result.prompt, by_arithmetic)},
                      {"gen_limit_share", limit_share(result, result.gen, by_reading)},
                      {"check_cost", check_cost(result)}};
  if (tests.profile) {
    object.append("profile", json::Object{{"prompt", profile_json(result, result.prompt, by_arithmetic)},
                                          {"gen", profile_json(result, result.gen, by_reading)},
                                          {"check", profile_json(result, result.check, by_reading)}});
  }
  return json::dump(std::move(object)) + "\n";
}

}  // namespace snug::cli
