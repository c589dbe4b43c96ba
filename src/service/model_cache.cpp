#include "service/model_cache.h"

#include <fmt/format.h>

#include <algorithm>

#include "gguf/reader.h"
#include "models/models.h"
#include "os/memory.h"

namespace snug::service {
namespace {

constexpr std::size_t max_recent = 2;  // a large vocabulary takes some 20 MB, which no plan has counted
constexpr std::size_t max_templates = 4;

// Puts the item first, and forgets the last if there are then too many.
template <typename T>
void remember(std::deque<T>& recent, T item, std::size_t most) {
  std::erase(recent, item);
  recent.push_front(std::move(item));
  if (recent.size() > most) recent.pop_back();
}

gguf::Metadata without_arrays(const gguf::Metadata& metadata) {
  gguf::Metadata small;
  for (const auto& [key, value] : metadata.entries()) {
    if (!value.is_array) small.set_value(key, value);
  }
  return small;
}

std::string key_of(const Located& located) {
  std::string key = fmt::format("{}\n", fmt::join(located.adapter_scales, " "));
  for (const std::filesystem::path& path : located.files) {
    const os::FileVersion version = os::InputFile(path).version();
    key += fmt::format("{:?} {} {} {}\n", path.string(), version.number, version.size, version.modified_nanoseconds);
  }
  return key;
}

}  // namespace

struct Contents {
  explicit Contents(const gguf::ModelFile& file)
      : files(scheduler::files_of(file)),
        graph(models::build_graph(file.header)),
        tokenizer(file.header.metadata),
        infill(find_infill_tokens(file.header.metadata, tokenizer)),
        metadata(without_arrays(file.header.metadata)) {}

  std::shared_ptr<const chat::ChatTemplate> chat_template(chat::Overrides overrides) const {
    if (!chat::ChatTemplate::exists_in(metadata, overrides)) overrides = {"{{ .Prompt }}"};
    const std::string key = fmt::format("{:?} {:?} {}", overrides.renderer, overrides.parser, overrides.go_template);
    const std::scoped_lock lock(mutex);
    const auto found = std::ranges::find(templates, key, &Parsed::first);
    remember(templates,
             found != templates.end()
                 ? *found
                 : Parsed(key, std::make_shared<chat::ChatTemplate>(metadata, tokenizer, overrides)),
             max_templates);
    return templates.front().second;
  }

  scheduler::ModelFiles files;
  graph::Graph graph;
  text::Tokenizer tokenizer;
  InfillTokens infill;
  gguf::Metadata metadata;

  using Parsed = std::pair<std::string, std::shared_ptr<const chat::ChatTemplate>>;
  mutable std::mutex mutex;
  mutable std::deque<Parsed> templates;
};

namespace {

Abilities abilities_of(const OpenModel& model) {
  const chat::Abilities chat = model.own_template ? model.own_template->abilities() : chat::Abilities();
  const graph::Purpose purpose = model.weights.graph->purpose;
  if (purpose != graph::Purpose::answers) {
    return {.embedding = purpose == graph::Purpose::embeddings, .rerank = purpose == graph::Purpose::scores};
  }
  return {.completion = true,
          .tools = chat.tools,
          .thinking = chat.thinking,
          .insert = chat.insert || model.infill.usable(),
          .vision = model.weights.graph->vision != nullptr};
}

// One that cannot be read does not stand in the way of raw prompts and embeddings.
void read_template(OpenModel& model) {
  try {
    model.own_template = model.chat_template(std::nullopt);
  } catch (const Error&) {
    return;
  }
  if (chat::ChatTemplate::exists_in(model.contents->metadata, overrides_of(model.definition))) {
    model.template_source = model.own_template->source();
  }
}

}  // namespace

std::shared_ptr<const chat::ChatTemplate> OpenModel::chat_template(const std::optional<std::string>& go_source) const {
  if (!go_source) return own_template ? own_template : contents->chat_template(overrides_of(definition));
  try {
    return contents->chat_template({*go_source});
  } catch (const Error& error) {
    fail(Failure::usage, "{}", error.what());
  }
}

std::shared_ptr<const Contents> ModelCache::contents_of(const Located& located) {
  const std::string key = key_of(located);
  std::shared_ptr<Slot> slot;
  {
    const std::scoped_lock lock(mutex_);
    std::erase_if(slots_, [](const auto& entry) {
      if (entry.second.use_count() > 1) return false;
      const std::scoped_lock slot_lock(entry.second->mutex);
      return entry.second->contents.expired();
    });
    std::shared_ptr<Slot>& found = slots_[key];
    if (!found) found = std::make_shared<Slot>();
    slot = found;
  }
  const std::scoped_lock lock(slot->mutex);
  std::shared_ptr<const Contents> contents = slot->contents.lock();
  if (contents) return contents;
  contents = std::make_shared<Contents>(gguf::open(located.files, located.adapter_scales));
  slot->contents = contents;
  os::trim_heap();  // of the header
  return contents;
}

std::shared_ptr<const OpenModel> ModelCache::open(Located located) {
  const std::shared_ptr<const Contents> contents = contents_of(located);
  auto model = std::make_shared<OpenModel>();
  model->name = std::move(located.name);
  model->definition = std::move(located.definition);
  model->contents = contents;
  model->weights = {model->name, contents->files, {contents, &contents->graph}, contents};
  model->tokenizer = {contents, &contents->tokenizer};
  model->infill = contents->infill;
  model->warnings = take_parameters(model->definition.parameters, model->parameters);
  read_template(*model);
  model->abilities = abilities_of(*model);
  const std::scoped_lock lock(mutex_);
  remember(recent_, contents, max_recent);
  return model;
}

}  // namespace snug::service
