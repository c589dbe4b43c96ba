// fuzz TARGET COUNT FILE...: gives the target each file, and COUNT damaged copies that are the same in every run.
// Prints how many files and how many copies it accepted. An input that ends the program is left in ./last-input.
#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <iterator>
#include <random>

#include "targets.h"

namespace snug::fuzz {
namespace {

std::string damaged(std::string text, std::string_view donor, std::mt19937& random) {
  constexpr std::string_view extremes[] = {"\xff\xff\xff\xff", "\xff\xff\xff\x7f", {"\0\0\0\0", 4}, "2147483648", "-1"};
  const std::size_t at = random() % (text.size() + 1);
  const std::size_t length = 1 + random() % 16;
  const std::string_view extreme = extremes[random() % std::size(extremes)];
  switch (random() % 5) {
    case 0:
      return text.replace(at, 1, 1, static_cast<char>(random()));
    case 1:
      return text.replace(at, extreme.size(), extreme);
    case 2:
      return text.erase(at, length);
    case 3:
      return text.insert(at, donor.substr(random() % (donor.size() + 1), length));
    default:
      return text.replace(at, 1, 1, static_cast<char>('0' + random() % 10));
  }
}

void run_seeded(Target target, int count, const std::vector<std::string>& inputs) {
  const auto attempt = [target](const std::string& input) {
    std::remove("last-input");  // ext4 would wait for the disk after truncating it
    std::ofstream("last-input", std::ios::binary) << input;
    return accepts(target, input);
  };
  const auto whole = std::ranges::count_if(inputs, attempt);
  std::mt19937 random(1);
  int copies = 0;
  for (int i = 0; i < count; ++i) {
    std::string input = inputs[random() % inputs.size()];
    do {
      input = damaged(std::move(input), inputs[random() % inputs.size()], random);
    } while (random() % 2 == 0);
    copies += attempt(input) ? 1 : 0;
  }
  fmt::print("{} {}\n", whole, copies);
}

}  // namespace
}  // namespace snug::fuzz

int main(int argc, char** argv) {
  snug::fuzz::serve_if_started_by_snug({argv, static_cast<std::size_t>(argc)});
  if (argc < 4) return 2;
  std::vector<std::string> inputs;
  for (int i = 3; i < argc; ++i) {
    std::ifstream file(argv[i], std::ios::binary);
    snug::fuzz::require(file.good(), "the inputs can be read", argv[i]);
    inputs.emplace_back(std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>());
  }
  snug::fuzz::run_seeded(snug::fuzz::target_named(argv[1]), std::stoi(argv[2]), inputs);
}
