// For the tests of `os`, on every system.
#pragma once

#include <gtest/gtest.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <random>
#include <string>

#include "base/error.h"
#include "os/file.h"
#include "os/pages.h"

namespace snug::os {

using Tree = std::map<std::string, std::string>;  // each file's name, which starts with a slash, and its content

class Folder {
 public:
  explicit Folder(const Tree& files = {})
      : path_(fmt::format("{}snug-os-{:x}", testing::TempDir(), std::random_device()())) {
    EXPECT_TRUE(std::filesystem::create_directory(path_));
    for (const auto& [name, text] : files) {
      std::filesystem::create_directories(std::filesystem::path(path_ + name).parent_path());
      std::ofstream(path_ + name, std::ios::binary) << text;
    }
  }
  ~Folder() { std::filesystem::remove_all(path_); }
  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

template <typename Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

inline std::string random_text(std::size_t size) {
  std::mt19937 random(size);
  std::string text(size, 0);
  for (char& c : text) c = static_cast<char>(random());
  return text;
}

inline void expect_right_direct_reads(const InputFile& file, const std::string& content) {
  const Pages buffer(content.size() + InputFile::direct_slack);
  std::mt19937 random(1);
  for (int i = 0; i < 40; ++i) {
    const Bytes offset = i == 0 ? 0 : random() % content.size();
    const Bytes size = i % 4 == 0 ? content.size() - offset : random() % (content.size() - offset);
    const auto bytes = file.read_direct(offset, size, buffer.bytes().first(size + InputFile::direct_slack));
    ASSERT_EQ(bytes.size(), size);
    EXPECT_EQ(std::memcmp(bytes.data(), content.data() + offset, size), 0) << offset << " + " << size;
  }
}

}  // namespace snug::os
