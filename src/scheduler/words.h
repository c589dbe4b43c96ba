// What the leader of a spread model and the processes on the other hosts say to each other, beside the parcels.
#pragma once

#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

#include "backends/remote/job.h"
#include "plan/spread.h"
#include "scheduler/messages.h"

namespace snug::scheduler {

// Comes first, and is answered in kind. Its encoding never changes, since it tells whether the others' can be trusted.
struct Greeting {
  std::string build;
};

Greeting own_greeting();

struct Survey {
  std::string model_path;  // its disk is the one that counts, if the host has that file
  bool wants_cards = true;
};

struct Surveyed {
  std::string host_name;
  plan::Machine machine;
  plan::Site site;
};

// Answered with an empty one.
struct Echo {
  std::string ballast;
};

struct LoadShare {
  ModelFiles model;                 // as the leader has them
  std::vector<Bytes> header_bytes;  // of each file
  plan::Share share;
  int next_rank = 0;
};

// Of one of the model's files.
struct Stretch {
  Bytes offset = 0;
  Bytes size = 0;
};

struct AskDigest {
  std::uint32_t part = 0;
  std::vector<Stretch> stretches;
};

struct Digest {
  std::uint64_t value = 0;
};

inline constexpr Bytes most_asked_bytes = MiB;

struct AskBytes {
  std::uint32_t part = 0;
  Stretch stretch;
};

struct FileBytes {
  std::string bytes;
};

// The host needs no more of the leader's files.
struct Stocked {};

// After a Loss the host's process ends.
using Word = std::variant<Greeting, Survey, Surveyed, Echo, LoadShare, AskDigest, Digest, AskBytes, FileBytes, Stocked,
                          Loading, Loaded, Notice, Loss>;

std::string_view encode(const Word& word, std::string& buffer);
Word decode_word(std::string_view message);

// The loss that a letter from a host tells of, if it does. It does not name the host.
std::optional<Loss> loss_in(const remote::Letter& letter, int patience_seconds);

}  // namespace snug::scheduler
