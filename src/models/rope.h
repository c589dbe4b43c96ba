#pragma once

#include <cstdint>
#include <vector>

#include "graph/graph.h"
#include "models/settings.h"

namespace snug::models {

// What decides RoPE's angles. A family reads the file's, and changes what it knows better.
struct Rotation {
  int rotated = 0;  // numbers of a head
  double base = 10000;
  double factor = 1;  // by which the context is stretched
  int original_context = 0;
  float magnitude = 1;  // of the cosines and sines, to which YaRN adds its own
  bool yarn = false;
  double fast_turns = 32;  // YaRN leaves alone the pairs that turn this often within the original context,
  double slow_turns = 1;   // and stretches in full those that turn this seldom
  std::vector<std::uint8_t> axes;

  float yarn_magnitude() const;
  Rotation unscaled() const { return {.rotated = rotated, .base = base, .original_context = original_context}; }
};

float read_rope_base(const Settings& settings, std::string_view key, float fallback);
Rotation read_rotation(const Settings& settings, int head_size, int trained_context, float base);

// The caller adds any divisors.
graph::RopeAngles angles_of(const Rotation& rope);

}  // namespace snug::models
