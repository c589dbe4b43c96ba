// The places that safetensors are converted from.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "base/error.h"
#include "store/blobs.h"
#include "store/convert/convert.h"
#include "store/hub.h"
#include "store/sha256.h"

namespace snug::store {

// A file is not what the Hub says it is, so nothing made from it may be kept.
class DamagedSource : public Error {
 public:
  using Error::Error;
};

// Whether a conversion may read a file of this name.
bool is_checkpoint_file(std::string_view file);

class Source : public convert::Repository {
 public:
  // Changes when a file that a conversion may read does.
  virtual std::string fingerprint() const = 0;

  // What another process needs to go on checking the files from here. `restore` returns whether it could read that.
  virtual std::string save() const = 0;
  virtual bool restore(const std::string& saved) = 0;

  // Throws unless the files that were streamed are known to be right.
  virtual void verify() = 0;
};

class FolderSource : public Source {
 public:
  explicit FolderSource(std::filesystem::path folder);

  std::optional<Bytes> size(const std::string& file) override;
  void stream(const std::string& file, Bytes offset, Bytes size, const Receiver& receive) override;

  std::string fingerprint() const override { return fingerprint_; }
  std::string save() const override { return ""; }
  bool restore(const std::string& /*saved*/) override { return true; }
  void verify() override;

 private:
  std::filesystem::path folder_;
  std::string fingerprint_;
};

// Blobs were verified as they came, and do not change.
class BlobSource : public Source {
 public:
  BlobSource(Layout layout, NamedBlobs blobs) : layout_(std::move(layout)), blobs_(std::move(blobs)) {}

  std::optional<Bytes> size(const std::string& file) override;
  void stream(const std::string& file, Bytes offset, Bytes size, const Receiver& receive) override;

  std::string fingerprint() const override;
  std::string save() const override { return ""; }
  bool restore(const std::string& /*saved*/) override { return true; }
  void verify() override {}

 private:
  Layout layout_;
  NamedBlobs blobs_;
};

// Hashes each byte of a large file as it first streams by.
class HubSource : public Source {
 public:
  explicit HubSource(Hub& hub);

  std::optional<Bytes> size(const std::string& file) override;
  void stream(const std::string& file, Bytes offset, Bytes size, const Receiver& receive) override;

  std::string fingerprint() const override;
  std::string save() const override;
  bool restore(const std::string& saved) override;
  void verify() override;

 private:
  void stream_hashed(const HubFile& file, Bytes offset, Bytes size, const Receiver& receive);

  Hub* hub_;
  std::map<std::string, const HubFile*> files_;  // by name
  std::map<std::string, Sha256> hashes_;         // of each file's start, by the SHA-256 that the whole should have
};

}  // namespace snug::store
