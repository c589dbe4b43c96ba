#include "store/choice.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <set>

#include "base/strings.h"
#include "store/convert/convert.h"
#include "store/text.h"

namespace snug::store {
namespace {

constexpr std::string_view extension = ".gguf";
constexpr std::string_view split_pattern = "-00000-of-00000";  // a zero stands for a digit
constexpr auto preferred_quants = std::to_array<std::string_view>(
    {"q4_k_m", "q4_k", "q4_k_s", "q4_0", "q4", "iq4_xs", "iq4_nl", "q5_k_m", "q6_k", "q8_0", "bf16", "f16"});

// One model in one file or several.
struct Candidate {
  std::string stem;   // the path without the part's number and the extension
  std::string quant;  // in lower case, and empty if the path names none
  int part_count = 1;
  std::map<int, const HubFile*> parts;

  const std::string& path() const { return parts.begin()->second->path; }
};

using Candidates = std::vector<const Candidate*>;

std::string_view file_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string upper_case(std::string text) {
  for (char& c : text) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  return text;
}

bool starts_quant(std::string_view word) {
  return std::ranges::any_of(std::array<std::string_view, 7>{"q", "iq", "tq", "f", "fp", "bf", "mxfp"}, [&](auto kind) {
    if (!word.starts_with(kind)) return false;
    const std::string_view bits = word.substr(kind.size());
    return kind.ends_with('q') || kind == "mxfp" ? bits.size() == 1 && is_ascii_digit(bits[0])
                                                 : bits == "16" || bits == "32";
  });
}

// The last quant that the text names, such as "q4_k_m" in "llama-3.q4_k_m_imatrix".
std::string quant_in(std::string_view text) {
  const std::string lower = lower_case(text);
  std::string quant;
  bool growing = false;
  for (std::size_t start = 0; start < lower.size();) {
    const std::string word = lower.substr(start, lower.find_first_of("-._/ ", start) - start);
    growing = growing && lower[start - 1] == '_' && !word.empty() && word.size() <= 3;
    if (growing) {
      quant += "_" + word;
    } else if (starts_quant(word)) {
      quant = word.starts_with("fp") ? fmt::format("f{}", word.substr(2)) : word;
      growing = true;
    }
    start += word.size() + 1;
  }
  return quant;
}

bool is_split(std::string_view stem) {
  return stem.size() > split_pattern.size() &&
         std::ranges::equal(stem.substr(stem.size() - split_pattern.size()), split_pattern,
                            [](char c, char pattern) { return pattern == '0' ? is_ascii_digit(c) : c == pattern; });
}

// It guesses tokens for the model beside it, and cannot run alone.
bool is_draft_head(std::string_view name) {
  return std::ranges::any_of(std::array{"mtp-", "eagle3-", "dflash-", "dspark-"},
                             [&](const char* prefix) { return name.starts_with(prefix); });
}

// Sorted by stem, with a whole file before a split copy of it.
std::map<std::pair<std::string, int>, Candidate> find_models(const std::vector<HubFile>& files) {
  std::map<std::pair<std::string, int>, Candidate> models;
  for (const HubFile& file : files) {
    const std::string name = lower_case(file_name(file.path));
    if (!name.ends_with(extension) || name.find("mmproj") != npos || is_draft_head(name)) continue;
    std::string stem = file.path.substr(0, file.path.size() - extension.size());
    int part = 1;
    int part_count = 1;
    if (is_split(stem)) {
      const std::size_t at = stem.size() - split_pattern.size();
      part = std::stoi(stem.substr(at + 1, 5));
      part_count = std::stoi(stem.substr(stem.size() - 5));
      stem.resize(at);
    }
    const std::string quant = quant_in(stem);
    if (quant.empty() && name.find("imatrix") != npos) continue;  // a quantiser's statistics, not a model
    const Candidate model = {stem, quant, part_count, {}};
    models.try_emplace({stem, part_count}, model).first->second.parts[part] = &file;
  }
  return models;
}

template <typename Test>
Candidates those(Candidates candidates, const Test& test) {
  std::erase_if(candidates, [&](const Candidate* candidate) { return !test(*candidate); });
  return candidates;
}

Candidates tagged(const Candidates& models, const std::string& tag) {
  const auto ends_path = [&](const std::string& path) {
    return fmt::format("/{}", lower_case(path)).ends_with(fmt::format("/{}", tag));
  };
  Candidates found = those(models, [&](const Candidate& model) {
    return ends_path(model.stem) ||
           std::ranges::any_of(model.parts, [&](const auto& part) { return ends_path(part.second->path); });
  });
  if (!found.empty()) return found;
  // A tag may say more than the quant, as "UD-Q4_K_XL" does.
  const std::string quant = quant_in(tag);
  return those(models, [&](const Candidate& model) {
    return !quant.empty() && model.quant == quant && (tag == quant || lower_case(model.stem).find(tag) != npos);
  });
}

Candidates preferred(const Candidates& models) {
  for (const std::string_view quant : preferred_quants) {
    Candidates found = those(models, [&](const Candidate& model) { return model.quant == quant; });
    if (!found.empty()) return found;
  }
  return models;
}

// Whether `other` is the same model, perhaps with a qualifier, as "a-UD-Q4_K_M" is to "a-Q4_K_M".
bool is_variant(const Candidate& other, const Candidate& plain) {
  if (plain.quant.empty() || other.quant != plain.quant) return other.stem == plain.stem;
  return other.stem.starts_with(plain.stem.substr(0, lower_case(plain.stem).rfind(plain.quant)));
}

std::vector<HubFile> files_of_only(const Candidates& matches, const HubName& name) {
  // Files at the top outrank those in folders, which hold extras such as draft models.
  const Candidates top = those(matches, [](const Candidate& model) { return model.stem.find('/') == npos; });
  const Candidates& best = top.empty() ? matches : top;
  const Candidate& chosen = **std::ranges::min_element(best, {}, [](const auto* model) { return model->stem.size(); });
  if (!std::ranges::all_of(best, [&](const Candidate* model) { return is_variant(*model, chosen); })) {
    std::vector<std::string> paths;
    for (const Candidate* model : best) paths.push_back(model->path());
    fail("{} has several such models. Name one, as in hf.co/{}:FILE: {}", name.id(), name.id(), listed(paths));
  }
  std::vector<HubFile> files;
  for (int part = 1; part <= std::max(chosen.part_count, 1); ++part) {
    const auto found = chosen.parts.find(part);
    if (found == chosen.parts.end()) {
      fail("{} lacks part {} of {} of {}", name.id(), part, chosen.part_count, printable(chosen.stem));
    }
    files.push_back(*found->second);
  }
  return files;
}

[[noreturn]] void fail_with_offer(const Candidates& models, bool convertible, const HubName& name) {
  if (models.empty() && !convertible) fail("{} holds no GGUF model and no safetensors weights", name.id());
  std::set<std::string> tags;
  for (const Candidate* model : models) tags.insert(model->quant.empty() ? model->path() : upper_case(model->quant));
  std::string offer;
  if (!tags.empty()) offer = ". It has " + listed({tags.begin(), tags.end()});
  if (convertible) offer += fmt::format(". Its safetensors can be converted to {}", convert::quantization_names());
  fail("{} has no {}{}", name.id(), printable(name.tag), offer);
}

// What a model is called in all its quantisations: "a" for "Q2_K/a-UD-Q2_K".
std::string common_name(const Candidate& model) {
  std::string name = lower_case(file_name(model.stem));
  for (std::size_t end = name.size(); end != npos && end > 0;) {
    end = name.find_last_of("-._ ", end - 1);
    if (starts_quant(name.substr(end + 1, name.find_first_of("-._ ", end + 1) - end - 1))) {
      name.resize(end == npos ? 0 : end);
      break;
    }
  }
  return name.ends_with("-ud") ? name.substr(0, name.size() - 3) : name;
}

}  // namespace

std::vector<HubFile> choose_gguf(const std::vector<HubFile>& files, const HubName& name) {
  const auto found = find_models(files);
  Candidates models;
  for (const auto& [key, model] : found) models.push_back(&model);

  const Candidates matches = name.tag.empty() ? preferred(models) : tagged(models, lower_case(name.tag));
  if (!matches.empty()) return files_of_only(matches, name);

  const bool convertible = std::ranges::any_of(
      files, [](const HubFile& file) { return file.path.ends_with(".safetensors") && file.path.find('/') == npos; });
  if (convertible && (name.tag.empty() || convert::parse_quantization(name.tag))) return {};
  fail_with_offer(models, convertible, name);
}

std::vector<Offer> offers_like(const std::vector<HubFile>& files, const HubName& name) {
  const auto models = find_models(files);
  const std::vector<HubFile> chosen = choose_gguf(files, name);
  std::map<std::string, int> with_quant;
  std::optional<std::string> wanted;  // any will do beside safetensors, which hold one model
  for (const auto& [key, model] : models) {
    ++with_quant[model.quant];
    if (!chosen.empty() && model.path() == chosen.front().path) wanted = common_name(model);
  }
  std::vector<Offer> offers;
  for (const auto& [key, model] : models) {
    if (model.quant.empty() || std::ssize(model.parts) != model.part_count) continue;
    if (wanted && common_name(model) != *wanted) continue;
    Offer& offer = offers.emplace_back(Offer{with_quant[model.quant] == 1 ? upper_case(model.quant) : model.path()});
    for (const auto& [number, part] : model.parts) offer.size = checked_add(offer.size, part->size);
  }
  return offers;
}

std::optional<HubFile> choose_projector(const std::vector<HubFile>& files, const HubFile& model) {
  constexpr auto quants = std::to_array<std::string_view>({"f16", "bf16", "q8_0", "f32"});
  const auto folder_of = [](std::string_view path) { return path.substr(0, path.rfind('/') + 1); };
  const auto distance = [&](const HubFile& file) {
    const std::string_view stem = std::string_view(file.path).substr(0, file.path.size() - extension.size());
    return std::pair(folder_of(file.path) != folder_of(model.path), std::ranges::find(quants, quant_in(stem)));
  };
  std::optional<HubFile> best;
  for (const HubFile& file : files) {
    const std::string name = lower_case(file_name(file.path));
    if (!name.ends_with(extension) || name.find("mmproj") == npos) continue;
    if (model.path.starts_with(folder_of(file.path)) && (!best || distance(file) < distance(*best))) best = file;
  }
  return best;
}

}  // namespace snug::store
