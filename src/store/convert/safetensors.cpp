#include "store/convert/safetensors.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "base/error.h"
#include "gguf/quote.h"
#include "store/convert/files.h"
#include "store/convert/limits.h"

namespace snug::store::convert {
namespace {

constexpr std::int64_t largest_extent = 1LL << 50;

// A name from the index goes into paths, URLs and messages.
bool is_plain_name(std::string_view name) {
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '/' && c != '\\' && c != ':'; };
  return name.size() <= 255 && name.ends_with(".safetensors") && std::ranges::all_of(name, is_plain);
}

std::vector<Shard> find_shards(Repository& repository) {
  if (const auto size = repository.size("model.safetensors")) return {{"model.safetensors", *size}};
  const Json index = read_json(repository, "model.safetensors.index.json");
  if (!index) {
    const bool pickled = repository.size("pytorch_model.bin") || repository.size("pytorch_model.bin.index.json");
    fail("there is no model.safetensors or model.safetensors.index.json{}",
         pickled ? ": the weights are PyTorch pickles, which snug does not read" : "");
  }
  std::set<std::string> files;
  for (const Json& entry : index["weight_map"].children()) {
    if (!is_plain_name(entry.text())) entry.reject("should name a .safetensors file beside the index");
    files.emplace(entry.text());
    if (files.size() > max_shards) fail("the model has more than {} weight files", max_shards);
  }
  std::vector<Shard> shards;
  for (const std::string& file : files) {
    const auto size = repository.size(file);
    if (!size) fail("{} is missing: model.safetensors.index.json lists it", file);
    shards.push_back({file, *size});
  }
  return shards;
}

Bytes header_size(Repository& repository, const Shard& shard, Bytes limit) {
  const std::string start = read_range(repository, shard.file, 0, std::min<Bytes>(shard.size, 64));
  refuse_lfs_pointer(shard.file, start);
  Bytes size = 0;
  if (start.size() <= sizeof size || start[sizeof size] != '{') fail("{} is not a safetensors file", shard.file);
  std::memcpy(&size, start.data(), sizeof size);
  if (size > limit) fail("{}: the model's headers take more than {}", shard.file, format_bytes(max_headers_size));
  if (size > shard.size - sizeof size) {
    fail("{} is at least {} bytes short: download it again", shard.file, size + sizeof size - shard.size);
  }
  return size;
}

// Older checkpoints hold tables that are computed and not learned.
bool is_computed(std::string_view name) {
  return name.ends_with(".rotary_emb.inv_freq") || name.ends_with(".attn.bias") ||
         name.ends_with(".attn.masked_bias") || name.ends_with("embeddings.position_ids");
}

// Without the prefix that a model with a head adds, and with today's words for a norm's parts.
std::string plain_name(std::string_view name) {
  for (const std::string_view prefix : {"model.", "transformer.", "bert.", "roberta."}) {
    if (!name.starts_with(prefix)) continue;
    name.remove_prefix(prefix.size());
    break;
  }
  const std::string module(name.substr(0, name.rfind('.')));
  if (name.ends_with("LayerNorm.gamma")) return module + ".weight";
  if (name.ends_with("LayerNorm.beta")) return module + ".bias";
  return std::string(name);
}

void read_type_and_shape(const Json& entry, SourceTensor& tensor) {
  const std::string_view type = entry["dtype"].text();
  if (type != "F32" && type != "F16" && type != "BF16") {
    entry.reject(fmt::format("has the type {}, and snug converts F32, F16 and BF16", gguf::quote(type)));
  }
  tensor.type = std::ranges::find(gguf::all_types(), type, &gguf::TypeInfo::name)->type;
  std::uint64_t weights = 1;
  for (const Json& length : entry["shape"].children()) {
    if (tensor.shape.size() == 4) entry.reject("has more than four dimensions");
    tensor.shape.push_back(length.integer(1, largest_extent / static_cast<std::int64_t>(weights)));
    weights *= tensor.shape.back();
  }
  if (gguf::byte_size(tensor.type, weights) != tensor.size) entry.reject("has a size that does not match its shape");
}

void check_extents(std::vector<std::pair<Bytes, Bytes>> extents, const Shard& shard) {
  std::ranges::sort(extents);
  Bytes end = 0;
  for (const auto& [first, last] : extents) {
    if (first < end) fail("{} is damaged: its tensors overlap", shard.file);
    end = last;
  }
  if (end > shard.size) fail("{} is {} bytes short: download it again", shard.file, end - shard.size);
}

void add_tensors(Checkpoint& checkpoint, std::size_t shard, const Json& header, Bytes data_start) {
  std::vector<std::pair<Bytes, Bytes>> extents;
  for (const Json& entry : header.children()) {
    if (entry.key() == "__metadata__") continue;
    const std::vector<Json> ends = entry["data_offsets"].children();
    if (ends.size() != 2) entry.reject("should have two data_offsets");
    const std::int64_t first = ends[0].integer(0, largest_extent);
    SourceTensor tensor{.shard = shard, .offset = data_start + first};
    tensor.size = ends[1].integer(first, largest_extent) - first;
    extents.emplace_back(tensor.offset, tensor.offset + tensor.size);
    if (is_computed(entry.key())) continue;

    read_type_and_shape(entry, tensor);
    if (!checkpoint.tensors.emplace(plain_name(entry.key()), tensor).second) entry.reject("is there twice");
    if (checkpoint.tensors.size() > max_source_tensors) fail("the model has more than {} tensors", max_source_tensors);
  }
  check_extents(std::move(extents), checkpoint.shards[shard]);
}

}  // namespace

Checkpoint read_checkpoint(Repository& repository) { return read_checkpoint(repository, find_shards(repository)); }

Checkpoint read_checkpoint(Repository& repository, std::vector<Shard> shards) {
  Checkpoint checkpoint{std::move(shards)};
  Bytes headers = 0;
  for (std::size_t i = 0; i < checkpoint.shards.size(); ++i) {
    const Shard& shard = checkpoint.shards[i];
    const Bytes size = header_size(repository, shard, max_headers_size - headers);
    headers += size;
    const Json header = Json::parse(read_range(repository, shard.file, sizeof size, size), shard.file);
    add_tensors(checkpoint, i, header, sizeof size + size);
  }
  return checkpoint;
}

}  // namespace snug::store::convert
