#include "store/preview.h"

#include <algorithm>
#include <chrono>

#include "store/source.h"
#include "store/text.h"

namespace snug::store {
namespace {

constexpr Bytes longest_read_ahead = 4 * MiB;
constexpr std::chrono::seconds patience_for_offers(5);

// Fetches a file's start as it is read, in ranges that grow, since a header does not say how long it is.
gguf::Source start_of(Hub& hub, const HubFile& file, const Progress& progress) {
  auto read = [&hub, &file, &progress, held = std::vector<std::byte>(), held_from = Bytes{0}](
                  Bytes offset, std::span<std::byte> into) mutable {
    const Bytes held_to = held_from + held.size();
    SNUG_ASSERT(offset >= held_from && offset <= held_to);
    if (const Bytes end = offset + into.size(); end > held_to) {
      held.erase(held.begin(), held.begin() + static_cast<std::ptrdiff_t>(offset - held_from));
      held_from = offset;
      const Bytes until = std::min(end + std::min(held_to, longest_read_ahead), file.size);
      hub.stream(file, held_to, until - held_to, [&](std::span<const std::byte> piece) {
        held.insert(held.end(), piece.begin(), piece.end());
        progress("reading the header", held_from + held.size(), 0);
      });
    }
    std::ranges::copy(std::span(held).subspan(offset - held_from, into.size()), into.begin());
  };
  return {printable(file.path), file.size, std::move(read)};
}

gguf::Source start_of(const convert::Conversion& conversion, const HubName& name) {
  const auto read = [header = conversion.header()](Bytes offset, std::span<std::byte> into) {
    std::ranges::fill(into, std::byte{0});
    header.copy(reinterpret_cast<char*>(into.data()), into.size(), std::min<Bytes>(offset, header.size()));
  };
  return {name.id(), conversion.output_size(), read};
}

}  // namespace

gguf::Header preview_header(const HubName& name, std::span<const std::filesystem::path> more,
                            std::span<const float> adapter_scales, const Progress& progress) {
  const auto looking_up = [&] { progress("looking up " + name.id(), 0, 0); };
  looking_up();
  Hub hub(name.id(), looking_up);
  std::vector<HubFile> files = choose_gguf(hub.files(), name);
  if (files.empty()) {
    HubSource source(hub);
    const auto quantization = convert::parse_quantization(name.tag).value_or(convert::Quantization::none);
    const convert::Conversion conversion(source, quantization);
    return gguf::read_header({start_of(conversion, name)}, more, adapter_scales);
  }
  if (auto projector = choose_projector(hub.files(), files.front())) files.push_back(*std::move(projector));
  std::vector<gguf::Source> parts;
  parts.reserve(files.size());
  for (const HubFile& file : files) parts.push_back(start_of(hub, file, progress));
  return gguf::read_header(parts, more, adapter_scales);
}

std::vector<Offer> preview_offers(const HubName& name) {
  const auto deadline = std::chrono::steady_clock::now() + patience_for_offers;
  try {
    const Hub hub(name.id(), [deadline] {
      if (std::chrono::steady_clock::now() > deadline) fail("the Hub is slow");
    });
    return offers_like(hub.files(), name);
  } catch (const Error&) {
    return {};
  }
}

}  // namespace snug::store
