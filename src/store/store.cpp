#include "store/store.h"

#include <utility>

#include "base/strings.h"
#include "gguf/reader.h"
#include "os/conventions.h"
#include "os/processor.h"
#include "store/change.h"
#include "store/choice.h"
#include "store/create.h"
#include "store/download.h"
#include "store/import.h"
#include "store/reference.h"
#include "store/text.h"

namespace snug::store {
namespace {

namespace fs = std::filesystem;

// Gives the standard library's failures the project's form.
template <typename Job>
auto with_plain_errors(const Job& job) {
  try {
    return job();
  } catch (const fs::filesystem_error& error) {
    fail("cannot use {}: {}", error.path1().string(), error.code().message());
  }
}

Name valid_name(std::string_view text) {
  if (const auto name = parse_hub_name(text)) return stored_name(*name);
  if (const auto name = parse_name(text)) return *name;
  fail(Failure::usage,
       "'{}' is not a model's name, which is [[HOST/]NAMESPACE/]MODEL[:TAG] in letters, digits, '_', '-' and '.', "
       "with up to {} characters in a part",
       printable(text), max_name_part);
}

[[noreturn]] void fail_as_absent(const Layout& layout, std::string_view name) {
  std::vector<std::string> others;
  for (const Entry& entry : list_models(layout, fmt::format("{}:", trimmed(name))).entries)
    others.push_back(entry.name);
  throw NotFound(fmt::format("model '{}' not found in {}{}", printable(name), layout.directory().string(),
                             others.empty() ? "" : fmt::format(", which has {}", listed(others))));
}

// The name as it is listed comes first, since Ollama may have filed one model under both of the Hub's hosts.
Name present_name(const Layout& layout, std::string_view text) {
  const auto present = [&](const Name& name) {
    return !layout.directory().empty() && fs::exists(layout.manifest_path(name));
  };
  if (const auto name = parse_name(text); name && present(*name)) return *name;
  Name name = valid_name(text);
  if (!present(name)) fail_as_absent(layout, text);
  return name;
}

// In models/old/tiny, "models" is no host. Nor is "local", under which converted folders are kept.
bool names_a_registry(const Name& name) {
  return name.host.find_first_of(".:") != std::string::npos || lower_case(name.host) == "localhost";
}

Reference resolve_within(Reach reach, std::string_view model) {
  if (reach == Reach::files) return resolve(model);
  valid_name(model);
  return resolve_name(model);
}

std::optional<Paths> find_files(const Layout& layout, const Reference& reference) {
  if (const auto* file = std::get_if<fs::path>(&reference)) return Paths{*file};
  if (const auto* folder = std::get_if<SafetensorsFolder>(&reference)) {
    return layout.intact_model_files(folder->name, FolderSource(folder->path).fingerprint());
  }
  if (const auto* name = std::get_if<HubName>(&reference)) return layout.model_files(stored_name(*name));
  if (const auto* name = std::get_if<Name>(&reference)) return layout.model_files(*name);
  return std::nullopt;
}

Paths pull_from_hub(const Layout& layout, const HubName& name, const Progress& progress, const BlobStarted& started) {
  // The last report is repeated while the network is silent, which lets the caller cancel.
  std::string last_step;
  std::uint64_t last_done = 0;
  std::uint64_t last_total = 0;
  const Progress report = [&](std::string_view step, std::uint64_t done, std::uint64_t total) {
    last_step = step;
    last_done = done;
    last_total = total;
    progress(step, done, total);
  };
  report("looking up " + name.id(), 0, 0);
  Hub hub(name.id(), [&] { progress(last_step, last_done, last_total); });

  const std::vector<HubFile> files = choose_gguf(hub.files(), name);
  if (!files.empty()) {
    return download(hub, files, choose_projector(hub.files(), files.front()), layout, stored_name(name), report,
                    started);
  }
  HubSource source(hub);
  return import_safetensors(source, convert::parse_quantization(name.tag).value_or(convert::Quantization::none), layout,
                            stored_name(name), report);
}

Paths pull_files(const Layout& layout, Reach reach, std::string_view model, const Progress& progress, bool insecure,
                 const BlobStarted& started) {
  const Reference reference = resolve_within(reach, model);
  if (const auto* name = std::get_if<HubName>(&reference)) return pull_from_hub(layout, *name, progress, started);
  if (const auto* folder = std::get_if<SafetensorsFolder>(&reference)) {
    FolderSource source(folder->path);
    return import_safetensors(source, folder->quantization, layout, folder->name, progress);
  }
  if (const auto* file = std::get_if<fs::path>(&reference)) {
    Paths files = {*file};
    gguf::open(files);  // there is nothing to fetch, but success should mean that it is a model
    return files;
  }
  const auto* name = std::get_if<Name>(&reference);
  if (name != nullptr && names_a_registry(*name) && (reach == Reach::names || !is_meant_as_path(model))) {
    return download(remote_of(*name, insecure), layout, progress, started);
  }
  if (find_files(layout, reference))
    fail("{} is in the store and ready to run, but there is nowhere to pull it from", model);
  if (reach == Reach::names) fail_as_absent(layout, model);
  fail_as_missing(model);
}

Quantizing quantizing_for(const CreateOptions& options) {
  if (options.quantize.empty()) return {};
  return {convert::quantization_named(options.quantize), options.warn, static_cast<unsigned>(os::usable_cores())};
}

NamedBlobs find_blobs(const Layout& layout, const Digests& digests) {
  NamedBlobs blobs;
  for (const auto& [file, digest] : digests) {
    const std::optional<Layer> blob = find_blob(layout, digest);
    if (!blob) fail(Failure::usage, "{} has not been uploaded: there is no blob {}", printable(file), trimmed(digest));
    blobs[file] = *blob;
  }
  return blobs;
}

}  // namespace

fs::path Store::default_directory() {
  if (const std::string chosen = setting("OLLAMA_MODELS"); !chosen.empty()) return chosen;
  const std::string home = setting(os::home_variable);
  return home.empty() ? fs::path() : fs::path(home) / ".ollama" / "models";
}

Store::Store(fs::path directory, Reach reach) : layout_(std::move(directory)), reach_(reach) {}

std::optional<LocalModel> Store::find(std::string_view model) const {
  auto files = with_plain_errors([&] { return find_files(layout_, resolve_within(reach_, model)); });
  if (!files) return std::nullopt;
  return LocalModel{std::move(*files)};
}

LocalModel Store::pull(std::string_view model, const Progress& progress, bool insecure,
                       const BlobStarted& started) const {
  return {with_plain_errors([&] { return pull_files(layout_, reach_, model, progress, insecure, started); })};
}

LocalModel Store::obtain(std::string_view model, const Progress& progress, bool insecure) const {
  if (auto found = find(model)) return std::move(*found);
  return pull(model, progress, insecure);
}

void Store::push(std::string_view name, const Progress& progress, bool insecure, const BlobStarted& started) const {
  with_plain_errors([&] {
    const Name present = present_name(layout_, name);
    if (parse_hub_name(name) || !names_a_registry(present)) {
      fail(Failure::usage, "cannot push to {}. Give the model a name in a registry with `snug cp`", present.host);
    }
    if (!layout_.manifest(present)) fail_as_absent(layout_, name);
    const std::string manifest = layout_.manifest_text(layout_.manifest_path(present));
    upload(remote_of(present, insecure), layout_, manifest, progress, started);
  });
}

Definition Store::definition(std::string_view model) const {
  return with_plain_errors([&] {
    const Reference reference = resolve_within(reach_, model);
    std::optional<Manifest> manifest;
    if (const auto* name = std::get_if<HubName>(&reference)) manifest = layout_.manifest(stored_name(*name));
    if (const auto* name = std::get_if<Name>(&reference)) manifest = layout_.manifest(*name);
    return manifest ? read_definition(layout_, *manifest) : Definition();
  });
}

Listing Store::list(std::string_view prefix) const {
  return with_plain_errors([&] { return list_models(layout_, prefix); });
}

Description Store::describe(std::string_view model) const {
  return with_plain_errors([&] {
    const Reference reference = resolve_within(reach_, model);
    if (const auto* file = std::get_if<fs::path>(&reference)) return describe_files(file->string(), {*file});
    if (std::holds_alternative<Unknown>(reference)) fail_as_missing(model);
    const auto* folder = std::get_if<SafetensorsFolder>(&reference);
    const Name name = folder != nullptr ? folder->name : present_name(layout_, model);
    const std::optional<Manifest> manifest = layout_.manifest(name);
    if (!manifest) fail_as_absent(layout_, model);
    return describe_manifest(layout_, name, *manifest);
  });
}

void Store::create(std::string_view name, const Modelfile& modelfile, const CreateOptions& options,
                   const Progress& progress) const {
  with_plain_errors([&] {
    const Name target = valid_name(name);
    std::vector<Reference> sources =
        resolve_sources(layout_, modelfile.from, reach_ == Reach::files ? std::optional(options.folder) : std::nullopt);
    SNUG_ASSERT(reach_ == Reach::files || modelfile.adapters.empty());
    const AdapterSources adapters{resolve_adapters(modelfile.adapters, options.folder),
                                  find_blobs(layout_, options.adapters)};
    const Quantizing quantizing = quantizing_for(options);
    Reference& first = sources.front();
    if (std::holds_alternative<Name>(first) || std::holds_alternative<HubName>(first)) {
      Store(layout_.directory(), Reach::names).obtain(modelfile.from.front(), progress, options.insecure);
      first = valid_name(modelfile.from.front());
    }
    assemble(layout_, target, sources, quantizing, adapters, modelfile.definition, options.inherits, progress);
  });
}

bool Store::has_blob(std::string_view digest) const { return find_blob(layout_, digest).has_value(); }

bool Store::add_blob(const Upload& upload) const {
  return with_plain_errors([&] { return receive_blob(layout_, upload); });
}

void Store::create_from_blobs(std::string_view name, const Digests& digests, const Definition& definition,
                              const CreateOptions& options, const Progress& progress) const {
  with_plain_errors([&] {
    const Name target = valid_name(name);
    const NamedBlobs blobs = find_blobs(layout_, digests);
    assemble(layout_, target, blobs, quantizing_for(options), {.blobs = find_blobs(layout_, options.adapters)},
             definition, progress);
  });
}

void Store::remove(std::string_view name) const {
  with_plain_errors([&] {
    const Name present = present_name(layout_, name);
    Change(layout_).remove(present);
  });
}

void Store::copy(std::string_view source, std::string_view destination) const {
  with_plain_errors([&] {
    const Name to = valid_name(destination);
    const Name from = present_name(layout_, source);
    const Change change(layout_);
    if (!layout_.manifest(from)) fail_as_absent(layout_, source);
    // Whoever believed in the copy would delete the original next.
    const fs::path original = layout_.manifest_path(from);
    if (layout_.manifest_path(to) == original) {
      fail(Failure::usage, "'{}' and '{}' are one name", printable(source), printable(destination));
    }
    const std::string manifest = layout_.manifest_text(original);
    if (!listed_manifests(manifest).empty()) fail_as_without_gguf(from);
    change.set(to, manifest);
  });
}

}  // namespace snug::store
