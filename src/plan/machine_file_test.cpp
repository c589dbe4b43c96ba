#include "plan/machine_file.h"

#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>

#include "base/error.h"

namespace snug::plan {
namespace {

using testing::HasSubstr;

const std::string workstation = R"({
  "host": {"memory": "32GiB", "available": "16.5GiB", "swap": "8 GB", "bandwidth": "40GB/s", "cores": 12,
           "limited_by": "a test"},
  "disk": {"bandwidth": 2e9},
  "gpus": [{"name": "card", "memory": "8G", "free": 1000, "bandwidth": "512 GB/s", "max_allocation": "4GiB",
            "id": "CUDA0", "link_bandwidth": "12GB/s", "multiply_adds": 3e13},
           {"memory": "30GiB", "bandwidth": "100GB/s", "shares_host_memory": true}]
})";

void expect_workstation(const Machine& machine) {
  const Host& host = machine.host;
  EXPECT_EQ(std::tie(host.memory, host.available, host.swap, host.bytes_per_second, host.cores, host.limited_by),
            std::tuple(32 * GiB, 16 * GiB + 512 * MiB, Bytes{8'000'000'000}, 40e9, 12, "a test"));
  EXPECT_EQ(machine.disk.bytes_per_second, 2e9);
  ASSERT_EQ(machine.gpus.size(), 2U);
  const auto members = [](const Gpu& gpu) {
    return std::tuple(gpu.name, gpu.memory, gpu.free, gpu.bytes_per_second, gpu.max_allocation, gpu.shares_host_memory);
  };
  EXPECT_EQ(members(machine.gpus[0]), members({"card", 8 * GiB, 1000, 512e9, 4 * GiB, false}));
  EXPECT_EQ(members(machine.gpus[1]), members({"GPU 1", 30 * GiB, 30 * GiB, 100e9, std::nullopt, true}));
  const Gpu& card = machine.gpus[0];
  EXPECT_EQ(std::tie(card.id, card.link_bytes_per_second, card.multiply_adds_per_second),
            std::tuple("CUDA0", 12e9, 3e13));
}

std::string with(std::string_view from, std::string_view to, std::string text = workstation) {
  for (std::size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

std::string error_of(std::string_view json) {
  try {
    parse_machine(json);
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

TEST(MachineFile, ReadsEveryKeyHoweverItWasSaved) {
  for (const std::string& json :
       {workstation, "\xEF\xBB\xBF" + workstation, with("\n", "\r\n\r\n"), with("memory", "Memory"),
        with("host", "HOST"), with("GB/s", "gb/S "), format_machine(parse_machine(workstation))}) {
    SCOPED_TRACE(json);
    expect_workstation(parse_machine(json));
  }
}

TEST(MachineFile, AnUnknownDiskIsLeftOut) {
  const Machine machine = parse_machine(R"({"host": {"memory": "8G", "bandwidth": "1GB/s"}, "gpus": null})");
  EXPECT_EQ(machine.host.available, 8 * GiB);
  EXPECT_EQ(machine.disk.bytes_per_second, 0);
  EXPECT_THAT(format_machine(machine), testing::Not(HasSubstr("disk")));
}

TEST(MachineFile, TheProjectsMachinesAreRead) {
  int count = 0;
  for (const auto& entry : std::filesystem::directory_iterator(SNUG_SOURCE_DIR "/tests/machines")) {
    std::ostringstream json;
    json << std::ifstream(entry.path()).rdbuf();
    EXPECT_EQ(error_of(json.str()), "no error") << entry.path();
    ++count;
  }
  EXPECT_GE(count, 2);
}

TEST(MachineFile, ErrorsNameTheirCause) {
  std::string many_gpus = R"({"gpus": [{})";
  for (int i = 0; i < 300; ++i) many_gpus += ",{}";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "not JSON"},
      {with("2e9}", "2e9,}"), "line 4"},
      {with("2e9", "2e999"), "not JSON"},
      {"[]", "the machine must be a JSON object"},
      {"{}", "host is missing"},
      {with("available", "availible"), "host has the unknown key \"availible\": its keys are memory, available"},
      {with("\"swap\"", "\"MEMORY\""), "\"MEMORY\" is there twice"},
      {with(R"("bandwidth": "40GB/s",)", ""), "host.bandwidth is missing"},
      {with("40GB/s", "0GB/s"), "host.bandwidth must be a speed above zero"},
      {with("32GiB", "lots"), "host.memory must be a size"},
      {with("16.5GiB", "33GiB"), "host.available must be at most host.memory"},
      {with("1000", "-1"), "gpus[0].free must be a size"},
      {with("1000", "1e30"), "gpus[0].free must be a size"},
      {with(": 12", ": 0"), "host.cores must be a whole number"},
      {with(": 12", ": 4294967297"), "host.cores must be a whole number"},
      {with("3e13", "0"), "gpus[0].multiply_adds must be a number above zero"},
      {with("true", "\"yes\""), "gpus[1].shares_host_memory must be true or false"},
      {with("card", "\\u001b[2J"), "gpus[0].name must be one plain line"},
      {std::string(100'000, '['), "nests more than 8"},
      {many_gpus, "more than 256 GPUs"},
      {std::string(max_machine_file + 1, ' '), "too large"},
  };
  for (const auto& [json, cause] : cases) EXPECT_THAT(error_of(json), HasSubstr(cause));
}

TEST(MachineFile, DamageGivesAnErrorOrAMachineThatCanBeWrittenBack) {
  std::mt19937 random(1);
  for (int i = 0; i < 1000; ++i) {
    std::string json = workstation;
    json[random() % json.size()] = static_cast<char>(random());
    if (error_of(json) != "no error") continue;
    const std::string written = format_machine(parse_machine(json));
    EXPECT_EQ(format_machine(parse_machine(written)), written);
  }
}

}  // namespace
}  // namespace snug::plan
