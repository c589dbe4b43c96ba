// Puts a model together in the store, from its weights and a definition.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/progress.h"
#include "store/adapters.h"
#include "store/blobs.h"
#include "store/layout.h"
#include "store/quantize.h"
#include "store/reference.h"

namespace snug::store {

// What FROM stands for: a name, a folder, or one or more files. They are looked for in `folder`, if there is one.
std::vector<Reference> resolve_sources(const Layout& layout, const std::vector<std::string>& from,
                                       const std::optional<std::filesystem::path>& folder);

// What ADAPTER stands for, likewise.
Paths resolve_adapters(const std::vector<std::string>& adapters, const std::filesystem::path& folder);

// A source that is a name is in the store, and with `inherits` passes on what `definition` does not replace.
void assemble(const Layout& layout, const Name& name, const std::vector<Reference>& sources,
              const Quantizing& quantizing, const AdapterSources& adapters, Definition definition, bool inherits,
              const Progress& progress);

void assemble(const Layout& layout, const Name& name, const NamedBlobs& blobs, const Quantizing& quantizing,
              const AdapterSources& adapters, const Definition& definition, const Progress& progress);

}  // namespace snug::store
