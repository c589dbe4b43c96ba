#include "models/windows.h"

#include "base/error.h"

namespace snug::models {

std::vector<int> read_windows(const Settings& settings, int layers, int period, int usual) {
  constexpr std::string_view pattern = "attention.sliding_window_pattern";
  const int window = settings.count("attention.sliding_window", Settings::most_context, usual);
  std::vector<bool> slides = settings.flags(pattern);
  if (slides.empty()) {
    period = settings.count(pattern, Settings::most_layers, period);
    for (int layer = 1; layer <= layers; ++layer) slides.push_back(layer % period != 0);
  } else if (std::ssize(slides) != layers) {
    fail("the model's {} has {} entries for {} layers", settings.full_key(pattern), slides.size(), layers);
  }
  std::vector<int> windows(slides.size());
  for (int layer = 0; layer < layers; ++layer) windows[layer] = slides[layer] ? window : 0;
  return windows;
}

}  // namespace snug::models
