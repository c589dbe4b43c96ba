#include "store/convert/pooling.h"

#include "base/error.h"
#include "gguf/quote.h"
#include "store/convert/files.h"

namespace snug::store::convert {
namespace {

// Older files have a flag for each way, and newer ones name it.
Pooling read_pooling(const Json& settings) {
  std::string way(settings["pooling_mode"].text_or(""));
  constexpr std::string_view flag = "pooling_mode_";
  for (const Json& entry : settings.children()) {
    if (!entry.key().starts_with(flag) || !entry.boolean_or(false)) continue;
    way.append(way.empty() ? "" : " and ").append(entry.key().substr(flag.size()));
  }
  if (way == "mean" || way == "mean_tokens") return Pooling::mean;
  if (way == "cls" || way == "cls_token") return Pooling::cls;
  if (way == "lasttoken") return Pooling::last;
  fail("{}: the pooling is {}, and snug knows mean, cls and lasttoken", pooling_file, gguf::quote(way));
}

}  // namespace

void add_pooling(Recipe& recipe, Repository& repository) {
  // A step that is left out would make the embeddings silently wrong.
  for (const Json& step : read_json(repository, "modules.json", Json::Root::array).children()) {
    const std::string_view type = step["type"].text();
    const std::string_view name = type.substr(type.rfind('.') + 1);
    if (name == "Pooling" && recipe.pooling != Pooling::rank) {
      const Json settings = read_json(repository, std::string(pooling_file));
      if (!settings) fail("{} is missing, which says how the model's embeddings are pooled", pooling_file);
      recipe.pooling = read_pooling(settings);
    } else if (name != "Transformer" && name != "Normalize") {
      fail("modules.json has the step {}, and snug converts only Transformer, Pooling and Normalize",
           gguf::quote(name));
    }
  }
  if (recipe.pooling != Pooling::none) recipe.set("pooling_type", static_cast<std::uint32_t>(recipe.pooling));
}

}  // namespace snug::store::convert
