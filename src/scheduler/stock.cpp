#include "scheduler/stock.h"

#include <algorithm>
#include <deque>
#include <map>

#include "models/models.h"
#include "os/file_lock.h"
#include "os/output_file.h"
#include "scheduler/digest.h"
#include "scheduler/remembered.h"

namespace snug::scheduler {
namespace {

constexpr std::size_t asks_at_once = 4;  // enough to keep a link busy

// What is checked and sent as one: a layer's bytes in one of the model's files.
struct Lot {
  std::vector<Stretch> stretches;  // ascending, and apart
  std::vector<graph::Location*> users;

  void join_neighbours() {
    std::ranges::sort(stretches, {}, &Stretch::offset);
    std::vector<Stretch> joined;
    for (const auto& [offset, size] : stretches) {
      if (joined.empty() || offset > joined.back().offset + joined.back().size + os::InputFile::direct_alignment) {
        joined.push_back({offset, 0});
      }
      joined.back().size = std::max(joined.back().size, offset + size - joined.back().offset);
    }
    stretches = std::move(joined);
  }
};

// By layer and file. The input stage's few vectors are a lot of their own.
std::map<std::pair<int, std::uint32_t>, Lot> lots_of(graph::Graph& share) {
  std::map<std::pair<int, std::uint32_t>, Lot> lots;
  std::vector<bool> seen(share.weights.size());
  for (const graph::Stage& stage : share.stages) {
    for (const graph::WeightId id : stage.weights) {
      if (seen[static_cast<std::size_t>(id)]) continue;
      seen[static_cast<std::size_t>(id)] = true;
      graph::Weight& weight = share.weights[static_cast<std::size_t>(id)];
      for (graph::Location& place : weight.experts) {
        Lot& lot = lots[{stage.kind == graph::StageKind::input ? -1 : stage.layer, place.part}];
        lot.stretches.push_back({place.offset, weight.row_bytes() * weight.rows});
        lot.users.push_back(&place);
      }
    }
  }
  for (auto& [key, lot] : lots) lot.join_neighbours();
  return lots;
}

// Where they lie in a file of their own.
std::vector<Stretch> packed(std::vector<Stretch> stretches) {
  for (Bytes next = 0; Stretch & stretch : stretches) {
    stretch.offset = next;
    next += round_up(stretch.size, os::InputFile::direct_alignment);
  }
  return stretches;
}

std::optional<os::InputFile> open_if_there(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored) ? std::optional(os::InputFile(path)) : std::nullopt;
}

class Stocktaking {
 public:
  Stocktaking(const LoadShare& load, std::filesystem::path store, Supplier& leader)
      : load_(load), store_(std::move(store)), leader_(leader), parts_(load.model.paths.size()) {}

  Stock run() && {
    std::vector<std::filesystem::path> headers;
    for (std::uint32_t part = 0; part < parts_.size(); ++part) headers.push_back(header_of(part));
    gguf::ModelFile model = gguf::open(headers, load_.model.adapter_scales);
    Stock stock{files_of(model), graph::share_of(models::build_graph(model.header), load_.share.layers),
                std::move(model.parts)};
    for (const auto& [key, lot] : lots_of(stock.share)) {
      const std::uint32_t part = key.second;
      if (parts_[part].is_the_leaders) continue;
      const auto [digest, is_here] = compare(parts_[part].is_here ? &stock.files[part] : nullptr, part, lot.stretches);
      if (is_here) continue;
      const std::vector<Stretch> places = packed(lot.stretches);
      stock.files.push_back(kept(part, lot.stretches, digest, places.back().offset + places.back().size));
      for (graph::Location* user : lot.users) {
        const auto within = std::ranges::upper_bound(lot.stretches, user->offset, {}, &Stretch::offset) - 1;
        *user = {static_cast<std::uint32_t>(stock.files.size() - 1),
                 places[within - lot.stretches.begin()].offset + (user->offset - within->offset)};
      }
    }
    if (received_ > 0) {
      leader_.tell(Notice{fmt::format("it was sent {} of the model, and keeps that in {}", format_bytes(received_),
                                      kept_shares_folder().string())});
    }
    return stock;
  }

 private:
  struct Part {
    bool is_here = false;         // a copy with the same header
    bool is_the_leaders = false;  // the very file
    bool was_blamed = false;
  };

  void blame(std::uint32_t part, const os::InputFile& copy) {
    if (std::exchange(parts_[part].was_blamed, true)) return;
    leader_.tell(Notice{fmt::format("its copy {} is not the same model, so what differs is taken from the leader's",
                                    copy.path().string())});
  }

  // The leader's digest, and whether the copy has it too. Both hosts read at the same time.
  std::pair<std::uint64_t, bool> compare(const os::InputFile* copy, std::uint32_t part,
                                         const std::vector<Stretch>& stretches) {
    leader_.tell(AskDigest{part, stretches});
    const std::uint64_t own = copy != nullptr ? digest_of(*copy, stretches) : 0;
    const std::uint64_t digest = std::get<Digest>(leader_.hear()).value;
    if (copy != nullptr && own != digest) blame(part, *copy);
    return {digest, copy != nullptr && own == digest};
  }

  std::filesystem::path header_of(std::uint32_t part) {
    const std::filesystem::path path = load_.model.paths[part];
    const os::FileVersion version = load_.model.versions[part];
    const std::vector<Stretch> header = {{0, load_.header_bytes[part]}};
    for (const std::filesystem::path& place : {path, store_ / "blobs" / path.filename()}) {
      const std::optional<os::InputFile> copy = open_if_there(place);
      if (!copy) continue;
      if (copy->size() != version.size) blame(part, *copy);
      parts_[part].is_the_leaders = copy->version() == version && load_.share.beside_leader;
      parts_[part].is_here =
          parts_[part].is_the_leaders || (copy->size() == version.size && compare(&*copy, part, header).second);
      if (parts_[part].is_here) return place;
    }
    // As long as the leader's, so that every tensor lies within it. The rest is a hole.
    return kept(part, header, compare(nullptr, part, header).first, version.size).path();
  }

  os::InputFile kept(std::uint32_t part, const std::vector<Stretch>& stretches, std::uint64_t digest, Bytes size) {
    const std::filesystem::path folder = kept_shares_folder();
    if (folder.empty()) fail("it has no copy of the model, and no home folder to keep a share in");
    std::filesystem::create_directories(folder);
    const std::string path = (folder / fmt::format("{:016x}-{}", digest, size)).string();
    const auto is_sound = [&](const os::InputFile& file) {
      return file.size() == size && digest_of(file, packed(stretches)) == digest;
    };
    const os::FileLock lock(path + ".lock", [] {});
    if (std::optional<os::InputFile> file = open_if_there(path); file && is_sound(*file)) return *std::move(file);

    const std::string partial = path + ".partial";
    receive(part, stretches, partial, size);
    if (!is_sound(os::InputFile(partial))) fail("{} is not what the leader has sent", partial);
    os::move_into_place(partial, path);
    return os::InputFile(path);
  }

  void receive(std::uint32_t part, const std::vector<Stretch>& stretches, const std::filesystem::path& path,
               Bytes size) {
    const std::vector<Stretch> places = packed(stretches);
    const Bytes needed = places.back().offset + places.back().size;
    if (const Bytes free = os::free_space(path.parent_path()); free < needed) {
      fail("it needs {} more in {} for its share, and {} is free", format_bytes(needed), path.parent_path().string(),
           format_bytes(free));
    }
    os::OutputFile file(path);
    file.resize(size);
    std::deque<Bytes> asked;  // where each answer goes
    const auto write_next = [&] {
      const std::string bytes = std::get<FileBytes>(leader_.hear()).bytes;
      file.write(asked.front(), std::as_bytes(std::span(bytes)));
      asked.pop_front();
      received_ += bytes.size();
    };
    for (std::size_t index = 0; index < stretches.size(); ++index) {
      for_each_run({&stretches[index], 1}, [&](Stretch run) {
        leader_.tell(AskBytes{part, run});
        asked.push_back(places[index].offset + (run.offset - stretches[index].offset));
        if (asked.size() == asks_at_once) write_next();
      });
    }
    while (!asked.empty()) write_next();
    file.sync();
  }

  const LoadShare& load_;
  std::filesystem::path store_;
  Supplier& leader_;
  std::vector<Part> parts_;
  Bytes received_ = 0;
};

}  // namespace

std::filesystem::path kept_shares_folder() {
  const std::filesystem::path cache = cache_folder();
  return cache.empty() ? cache : cache / "shares";
}

Stock take_stock(const LoadShare& load, const std::filesystem::path& store, Supplier& leader) {
  return Stocktaking(load, store, leader).run();
}

}  // namespace snug::scheduler
