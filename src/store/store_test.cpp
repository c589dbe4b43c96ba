#include "store/store.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <fstream>
#include <random>
#include <set>

#include "base/strings.h"
#include "store/choice.h"
#include "store/file_names.h"
#include "store/files.h"
#include "store/layout.h"
#include "store/registry.h"
#include "store/sha256.h"

namespace snug::store {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using Cases = std::initializer_list<std::pair<std::string, std::string>>;

// The job's result, or "error: " and its message.
std::string outcome(const std::function<std::string()>& job) {
  try {
    return job();
  } catch (const Error& error) {
    return std::string("error: ") + error.what();
  }
}

std::string parts(const Name& name) { return name.host + " " + name.space + " " + name.model + " " + name.tag; }

TEST(FileNames, WhatWindowsWouldRefuseOrChangeIsEscaped) {
  for (const auto& [part, file] : Cases{{"localhost:5000", "localhost%3A5000"},
                                        {"v1.", "v1%2E"},
                                        {"nul", "%6Eul"},
                                        {"Com1.q4", "%43om1.q4"},
                                        {"console", "console"},
                                        {"llama3.2", "llama3.2"}}) {
    EXPECT_EQ(escaped_for_windows(part), file);
    EXPECT_EQ(percent_decoded(file), part);
  }
}

TEST(Name, FillsInDefaultsAndKeepsCase) {
  for (const auto& [text, expected] : Cases{
           {"llama3.2", "registry.ollama.ai library llama3.2 latest"},
           {" Qwen3:0.6B\r\n", "registry.ollama.ai library Qwen3 0.6B"},
           {"me/_m", "registry.ollama.ai me _m latest"},
           {"localhost:5000/me/m", "localhost:5000 me m latest"},
           {"https://example.com/library/m:t", "example.com library m t"},
       }) {
    const Name name = parse_name(text).value_or(Name{});
    EXPECT_EQ(parts(name), expected);
    EXPECT_EQ(parts(parse_name(name.text()).value_or(Name{})), expected);
  }
}

TEST(Name, RefusesWhatIsNoSafeFileName) {
  for (const char* text : {"", "..", "../m", "../n/m", "h/../m", "m:..", "m:", ":t", "m:a:b", "/m", "n/", "h//m",
                           "a/b/c/d", "a.b/m", "-m", "a b", "a\\b", "m@sha256:0", "mödel"}) {
    EXPECT_FALSE(parse_name(text)) << text;
  }
  EXPECT_TRUE(parse_name(std::string(80, 'm')));
  EXPECT_FALSE(parse_name(std::string(81, 'm')));
}

TEST(HubName, ReadsWhatPeopleTypeAndPaste) {
  for (const auto& [text, expected] : Cases{
           {"hf.co/Own/Repo", "Own/Repo []"},
           {"HF.CO/Own/Repo:q8_0", "Own/Repo [q8_0]"},
           {"hf.co/Own/Repo:Latest", "Own/Repo []"},
           {"https://huggingface.co/Own/Repo/", "Own/Repo []"},
           {"https://huggingface.co/Own/Repo/tree/main", "Own/Repo []"},
           {"https://huggingface.co/Own/Repo/blob/main/Q8_0/a.gguf", "Own/Repo [Q8_0/a.gguf]"},
           {"huggingface.co/Own/Repo/resolve/main/a.gguf?download=true", "Own/Repo [a.gguf]"},
           {"hf.com/Own/Repo", "another host"},
           {"hf.co/Own", "not of the form"},
           {"hf.co/Own/Repo:", "not of the form"},
           {"hf.co/../Repo", "not of the form"},
           {"hf.co/Own/Repo/tree/dev", "not of the form"},
       }) {
    const std::string& typed = text;
    EXPECT_THAT(outcome([&] {
                  const auto name = parse_hub_name(typed);
                  return name ? name->id() + " [" + name->tag + "]" : "another host";
                }),
                HasSubstr(expected));
  }
}

TEST(StoredName, AlwaysObeysTheRulesAndKeepsNamesApart) {
  EXPECT_EQ(stored_name({"Own", "Repo", "Q8_0"}).text(), "hf.co/Own/Repo:Q8_0");
  const std::string long_name(95, 'r');
  std::set<std::string> seen;
  for (const Name& name :
       {stored_name({"a.b", long_name + "1", ""}), stored_name({"a.b", long_name + "2", ""}),
        stored_name({"o", "r", "../../x"}), stored_name({"o", "r", "a/b"}), stored_name({"o", "r", "a b"}),
        stored_name_of_folder("/", ""), stored_name_of_folder("/a/my mödel", ""),
        stored_name_of_folder("/b/my mödel", ""), stored_name_of_folder("/b/my mödel", "Q8_0")}) {
    EXPECT_EQ(parts(parse_name(name.text()).value_or(Name{})), parts(name));
    EXPECT_TRUE(seen.insert(name.text()).second) << name.text();
  }
}

TEST(Choice, FindsTheFilesThatATagMeans) {
  struct Case {
    std::vector<std::string> paths;
    std::string tag;
    std::string expected;
  };
  const std::vector<std::string> usual = {"README.md",
                                          "imatrix.gguf",
                                          "mmproj-F16.gguf",
                                          "Qwen3-4B-BF16.gguf",
                                          "Qwen3-4B-IQ4_XS.gguf",
                                          "Qwen3-4B-Q2_K.gguf",
                                          "Qwen3-4B-Q2_K_L.gguf",
                                          "Qwen3-4B-Q4_K_M.gguf",
                                          "Qwen3-4B-UD-Q4_K_M.gguf",
                                          "Qwen3-4B-UD-Q4_K_XL.gguf",
                                          "Q8_0/Qwen3-4B-Q8_0-00002-of-00002.gguf",
                                          "Q8_0/Qwen3-4B-Q8_0-00001-of-00002.gguf"};
  const std::string split = "[Q8_0/Qwen3-4B-Q8_0-00001-of-00002.gguf Q8_0/Qwen3-4B-Q8_0-00002-of-00002.gguf]";
  for (const Case& test : std::vector<Case>{
           {usual, "", "[Qwen3-4B-Q4_K_M.gguf]"},
           {usual, "q2_k", "[Qwen3-4B-Q2_K.gguf]"},
           {usual, "UD-Q4_K_M", "[Qwen3-4B-UD-Q4_K_M.gguf]"},
           {usual, "Q4_K_XL", "[Qwen3-4B-UD-Q4_K_XL.gguf]"},
           {usual, "qwen3-4b-iq4_xs.GGUF", "[Qwen3-4B-IQ4_XS.gguf]"},
           {usual, "Q8_0", split},
           {usual, "Qwen3-4B-Q8_0-00002-of-00002.gguf", split},
           {usual, "F16", "has no F16. It has BF16, IQ4_XS, Q2_K, Q2_K_L, Q4_K_M, Q4_K_XL, Q8_0"},
           {{"m.Q8_0.gguf", "m.Q4_0.gguf"}, "", "[m.Q4_0.gguf]"},
           {{"m-fp16.gguf", "m-q4.gguf"}, "F16", "[m-fp16.gguf]"},
           {{"model.gguf", "model.safetensors"}, "", "[model.gguf]"},
           {{"Q5_0/model.gguf", "Q8_0/model.gguf"}, "q5_0", "[Q5_0/model.gguf]"},
           {{"m-q8_0-00001-of-00002.gguf", "m-q8_0-00002-of-00002.gguf", "m-q8_0.gguf"}, "Q8_0", "[m-q8_0.gguf]"},
           {{"draft/d-Q8_0.gguf", "m-Q8_0.gguf"}, "Q8_0", "[m-Q8_0.gguf]"},
           {{"eagle3-m-Q8_0.gguf", "m-MXFP4.gguf"}, "", "[m-MXFP4.gguf]"},
           {{"MTP-m-Q8_0.gguf", "m-Q8_0.gguf"}, "Q8_0", "[m-Q8_0.gguf]"},
           {{"m-1b-Q8_0.gguf", "m-3b-Q8_0.gguf"}, "Q8_0", ":FILE: m-1b-Q8_0.gguf, m-3b-Q8_0.gguf"},
           {{"m-00001-of-00003.gguf", "m-00003-of-00003.gguf"}, "", "lacks part 2 of 3"},
           {{"m-Q8_0.gguf", "model.safetensors"}, "Q4_0", "[]"},
           {{"model.safetensors"}, "", "[]"},
           {{"model.safetensors"}, "IQ2_M", "can be converted to F16"},
           {{"pytorch_model.bin"}, "", "no GGUF model and no safetensors"},
       }) {
    std::vector<HubFile> files;
    files.reserve(test.paths.size());
    for (const std::string& path : test.paths) files.push_back({path});
    EXPECT_THAT(outcome([&] {
                  std::string chosen;
                  for (const HubFile& file : choose_gguf(files, {"o", "r", test.tag})) {
                    chosen += (chosen.empty() ? "" : " ") + file.path;
                  }
                  return "[" + chosen + "]";
                }),
                HasSubstr(test.expected));
  }
}

TEST(Remote, InsecureIsPlainHttpOnlyForPrivateHosts) {
  for (const std::string host : {"localhost", "LocalHost:5000", "127.0.0.1:1", "10.1.2.3", "172.31.0.1",
                                 "192.168.1.1:80", "nas:5000", "nas.local", "models.corp.internal"}) {
    EXPECT_EQ(remote_of({host, "a", "b"}, true).origin, "http://" + host);
    EXPECT_EQ(remote_of({host, "a", "b"}, false).origin, "https://" + host);
  }
  for (const std::string host : {"example.com", "localhost.example.com", "127.0.0.1.example.com", "192.0.2.1",
                                 "172.32.0.1", "010.0.0.1", "10.0.0.256", "3221225985:80", "0xc0000201:80"}) {
    EXPECT_EQ(remote_of({host, "a", "b"}, true).origin, "https://" + host);
  }
  unsetenv("SNUG_REGISTRY");
  EXPECT_EQ(remote_of({.model = "b"}, true).origin, "https://registry.ollama.ai");
}

TEST(Sha256, GoesOnFromASavedState) {
  const std::string_view abc = "abc";
  Sha256 start;
  start.add(std::as_bytes(std::span(abc).first(2)));
  Sha256 rest = Sha256::restore(start.save()).value_or(Sha256());
  rest.add(std::as_bytes(std::span(abc).last(1)));
  EXPECT_EQ(rest.size(), 3);
  EXPECT_EQ(rest.hex(), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  EXPECT_FALSE(Sha256::restore(start.save().substr(2)));
  EXPECT_FALSE(Sha256::restore(std::string(start.save().size(), 'f')));
}

std::string manifest_with(const std::string& layer) {
  return R"({"schemaVersion":2,"config":{"mediaType":"c","digest":"sha256:)" + std::string(64, 'c') +
         R"(","size":1},"layers":[)" + layer + "]}";
}

TEST(Manifest, RefusesDamage) {
  const std::string digest = R"({"mediaType":"m","digest":"sha256:)" + std::string(64, 'a') + "\"";
  for (const auto& [json, expected] : Cases{
           {"\xef\xbb\xbf" + manifest_with(digest + R"(,"size":7,"from":"x"})") + "\r\n", "size 7"},
           {"", "parse error"},
           {R"({"schemaVersion":1})", "schemaVersion"},
           {std::string(100'000, '[') + std::string(100'000, ']'), "error"},
           {manifest_with(digest + "}"), "'size' not found"},
           {manifest_with(digest + R"(,"size":-1})"), "not a count of bytes"},
           {manifest_with(R"({"mediaType":"m","digest":"sha256:../../x","size":1})"), "not a SHA-256 digest"},
       }) {
    const std::string& text = json;
    EXPECT_THAT(outcome([&] { return "size " + std::to_string(parse_manifest(text).layers.at(0).size); }),
                HasSubstr(expected));
  }
}

class StoreTest : public testing::Test {
 protected:
  // No address, so a name that is taken for the default registry's is an error, and no request.
  void SetUp() override { setenv("SNUG_REGISTRY", "none", 1); }
  void TearDown() override { fs::remove_all(root_); }

  void write(const fs::path& path, const std::string& text) const {
    fs::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << text;
  }

  Layer add_blob(std::string_view media_type, const std::string& text) const {
    write("blobs/sha256-" + sha256_hex(text), text);
    return {std::string(media_type), sha256_hex(text), text.size()};
  }

  void add_model(const std::string& path, const std::vector<Layer>& layers) const {
    write("manifests/" + path, to_json({add_blob(config_media_type, "{}"), layers}));
  }

  // As a newer Ollama files a name.
  void add_link(const std::string& path, const std::string& manifest) const {
    const fs::path link = root_ / "manifests-v2" / path;
    fs::create_directories(link.parent_path());
    fs::create_symlink("../../../../blobs/sha256-" + add_blob("", manifest).sha256, link);
  }

  std::string manifest_of(const std::string& weights) const {
    return to_json({add_blob(config_media_type, "{}"), {add_blob(model_media_type, weights)}});
  }

  std::vector<std::string> names() const {
    const Listing listing = store_.list("");
    std::vector<std::string> all = listing.faults;
    for (const Entry& entry : listing.entries) all.push_back(entry.name);
    return all;
  }

  fs::path blob(const std::string& text) const { return root_ / "blobs" / ("sha256-" + sha256_hex(text)); }
  std::vector<fs::path> find(std::string_view model) const { return store_.find(model).value_or(LocalModel{}).files; }

  std::string obtain(const std::string& model) const {
    return outcome([&] { return store_.obtain(model, ignore_progress).files.at(0).string(); });
  }

  fs::path root_ = fs::path(testing::TempDir()) / ("snug-store-" + std::to_string(std::random_device()()));
  Store store_{root_};
};

TEST_F(StoreTest, FindsOllamasModelsInAnyCase) {
  add_model("registry.ollama.ai/library/Tiny/1B",
            {add_blob(model_media_type, "one"), add_blob("application/vnd.ollama.image.template", "{{ .Prompt }}"),
             add_blob(model_media_type, "two")});
  add_model("registry.ollama.ai/library/tiny/latest", {add_blob(model_media_type, "three")});
  add_model("huggingface.co/Own/Repo/Q8_0", {add_blob(model_media_type, "four")});
  EXPECT_THAT(find("tiny:1b"), ElementsAre(blob("one"), blob("two")));
  EXPECT_THAT(find("Library/TINY"), ElementsAre(blob("three")));
  EXPECT_THAT(find("hf.co/own/repo:q8_0"), ElementsAre(blob("four")));
  EXPECT_FALSE(store_.find("tiny:2b"));
  add_model("registry.ollama.ai/library/tagged/1b", {});
  EXPECT_THAT(outcome([&] { return store_.describe("tagged").name; }), HasSubstr("which has tagged:1b"));
  EXPECT_EQ(Layout(root_).manifest_path({"registry.ollama.ai", "LIBRARY", "Tiny", "New"}),
            root_ / "manifests/registry.ollama.ai/library/Tiny/New");
}

std::string list_of(const Cases& runners_and_manifests) {
  std::string entries;
  for (const auto& [runner, manifest] : runners_and_manifests) {
    entries += fmt::format(R"({}{{"digest":"sha256:{}","runner":"{}","format":"{}"}})", entries.empty() ? "" : ",",
                           sha256_hex(manifest), runner, runner == "mlx" ? "safetensors" : "gguf");
  }
  return R"({"schemaVersion":2,"mediaType":"application/vnd.ollama.manifest.list.v2+json","manifests":[)" + entries +
         "]}";
}

TEST_F(StoreTest, FindsNamesThatOllamaHasLinked) {
  add_model("registry.ollama.ai/library/both/latest", {add_blob(model_media_type, "outranked")});
  add_link("ollama.com/library/Both/latest", manifest_of("linked"));
  add_link("host%3A5000/me/port/latest", manifest_of("port"));
  add_link("huggingface.co/Own/Repo/Q8_0", manifest_of("hub"));
  add_model("registry.ollama.ai/library/pruned/latest", {add_blob(model_media_type, "plain")});
  add_link("ollama.com/library/pruned/latest", "pruned");
  fs::remove(blob("pruned"));
  for (const char* weights : {"mlx", "ollama", "llamacpp"}) add_blob("", manifest_of(weights));
  add_link(
      "ollama.com/library/all/latest",
      list_of({{"mlx", manifest_of("mlx")}, {"ollama", manifest_of("ollama")}, {"llamacpp", manifest_of("llamacpp")}}));
  add_link("ollama.com/library/some/latest", list_of({{"llamacpp", "absent"}, {"ollama", manifest_of("ollama")}}));
  add_link("ollama.com/library/apple/latest", list_of({{"mlx", manifest_of("mlx")}}));

  for (const auto& [model, weights] : Cases{{"both", "linked"},
                                            {"host:5000/me/port", "port"},
                                            {"hf.co/own/repo:q8_0", "hub"},
                                            {"pruned", "plain"},
                                            {"all", "llamacpp"},
                                            {"some", "ollama"}}) {
    EXPECT_THAT(find(model), ElementsAre(blob(weights))) << model;
  }
  EXPECT_THAT(obtain("apple"), HasSubstr("has no GGUF file"));
  EXPECT_THAT(names(),
              testing::UnorderedElementsAre("Both:latest", "host:5000/me/port:latest", "huggingface.co/Own/Repo:Q8_0",
                                            "pruned:latest", "all:latest", "some:latest", "apple:latest"));
}

TEST_F(StoreTest, ReadsManifestsThatAreInlineInAList) {
  const auto entry = [&](const std::string& runner) {
    return fmt::format(R"({{"runner":"{}",{})", runner, manifest_of(runner).substr(1));
  };
  const auto add_list = [&](const std::string& model, const std::string& entries) {
    add_link(fmt::format("ollama.com/library/{}/latest", model),
             R"({"mediaType":"application/vnd.ollama.manifest.list.v2+json","manifests":[)" + entries + "]}");
  };
  const std::string damaged = R"({"runner":"llamacpp","layers":[]})";
  add_list("all", fmt::format("{},{},{}", entry("mlx"), entry("ggml"), entry("llamacpp")));
  add_list("some", fmt::format("{},{}", damaged, entry("ggml")));
  add_list("apple", entry("mlx"));
  EXPECT_THAT(names(), testing::UnorderedElementsAre("all:latest", "some:latest", "apple:latest"));
  EXPECT_THAT(find("some"), ElementsAre(blob("ggml")));
  EXPECT_THAT(obtain("apple"), HasSubstr("has no GGUF file"));
  add_list("broken", damaged);
  EXPECT_THAT(obtain("broken"), HasSubstr("is damaged"));

  store_.copy("all", "copy");
  store_.remove("all");
  EXPECT_THAT(find("copy"), ElementsAre(blob("llamacpp")));
  store_.remove("copy");
  EXPECT_FALSE(fs::exists(blob("llamacpp")));
  EXPECT_TRUE(fs::exists(blob("ggml")));
}

TEST_F(StoreTest, KeepsTheBlobsOfLinkedNames) {
  add_model("registry.ollama.ai/library/mine/latest",
            {add_blob(model_media_type, "a"), add_blob(model_media_type, "b"), add_blob(model_media_type, "c"),
             add_blob("a copy of a manifest", manifest_of("a"))});
  add_link("ollama.com/library/a/latest", manifest_of("a"));
  add_blob("", manifest_of("b"));
  add_link("ollama.com/library/b/latest", list_of({{"mlx", "absent"}, {"llamacpp", manifest_of("b")}}));
  store_.remove("mine");
  EXPECT_THAT(find("a"), ElementsAre(blob("a")));
  EXPECT_THAT(find("b"), ElementsAre(blob("b")));
  EXPECT_FALSE(fs::exists(blob("c")));
}

TEST_F(StoreTest, ReplacesAndRemovesLinkedNames) {
  for (const std::string name : {"a", "b", "c"}) {
    add_model("registry.ollama.ai/library/" + name + "/latest", {add_blob(model_media_type, name)});
    add_link("ollama.com/library/" + name + "/latest", manifest_of(name));
  }
  store_.copy("a", "b");
  store_.remove("c");
  EXPECT_THAT(find("b"), ElementsAre(blob("a")));
  EXPECT_THAT(names(), testing::UnorderedElementsAre("a:latest", "b:latest"));
  EXPECT_FALSE(fs::exists(blob("b")));
  EXPECT_FALSE(fs::exists(blob("c")));
}

TEST_F(StoreTest, RemovesAllThatAListNamesEvenIfPartIsDamaged) {
  const std::string damaged(MiB + 1, ' ');
  for (const std::string& manifest : {manifest_of("mlx"), manifest_of("ollama"), damaged}) add_blob("", manifest);
  add_link("ollama.com/library/a/latest",
           list_of({{"mlx", manifest_of("mlx")}, {"ollama", manifest_of("ollama")}, {"llamacpp", damaged}}));
  add_model("registry.ollama.ai/library/a/latest", {add_blob(model_media_type, "outranked")});
  store_.remove("a");
  EXPECT_THAT(entries_of(root_ / "blobs"), ElementsAre(root_ / "blobs" / "partial"));
}

TEST_F(StoreTest, AChangeTouchesOnlyItsOwnLinkAndLeavesNoneDangling) {
  add_model("registry.ollama.ai/library/new/latest", {add_blob(model_media_type, "new")});
  add_link("ollama.com/library/a/latest", manifest_of("old"));
  store_.copy("new", "ollama.com/library/a");
  EXPECT_THAT(find("a"), ElementsAre(blob("old")));
  fs::remove(blob(manifest_of("old")));
  store_.copy("new", "a");
  add_blob("", manifest_of("old"));
  EXPECT_THAT(find("a"), ElementsAre(blob("new")));
}

TEST_F(StoreTest, SaysWhyAModelCannotBeHad) {
  const std::string library = "registry.ollama.ai/library/";
  add_model(library + "short/latest", {{std::string(model_media_type), add_blob("", "abc").sha256, 4}});
  add_model(library + "lora/latest",
            {add_blob(model_media_type, "a"), {std::string(adapter_media_type), add_blob("", "b").sha256, 5}});
  add_model(library + "cloud/latest", {});
  write("manifests/" + library + "broken/latest", "{");
  write("quants/a.gguf", "");
  write("weights/model.safetensors", "");
  const std::string root = root_.string();
  for (const auto& [model, expected] : Cases{
           {"short", "does not hold 4 bytes"},
           {"lora", "does not hold 5 bytes"},
           {"cloud", "has no GGUF file"},
           {"broken", "broken/latest is damaged"},
           {"models/old/absent", "cannot open models/old/absent: No such file"},
           {"https://example.com/a/b/c.gguf", "only from Hugging Face"},
           {"absent.gguf", "cannot open absent.gguf: No such file"},
           {root + "/absent", "No such file"},
           {root + "/quants", "Name one of its GGUF files: a.gguf"},
           {root + "/quants/a.gguf:Q8_0", "takes no ':Q8_0'"},
           {root + "/weights:Q1", "The choices are F16"},
           {root + "/blobs", "holds no GGUF file and no safetensors"},
           {"", "name is empty"},
       }) {
    EXPECT_THAT(obtain(model), HasSubstr(expected));
  }
}

TEST_F(StoreTest, ANameFromTheNetworkReachesNoFile) {
  write("outside.gguf", "");
  write("weights/model.safetensors", "");
  add_model("registry.ollama.ai/library/tiny/latest", {add_blob(model_media_type, "one")});
  const Store guarded(root_, Reach::names);
  EXPECT_TRUE(guarded.find("tiny"));
  for (const char* file : {"outside.gguf", "weights", "absent"}) {
    const std::string path = (root_ / file).string();
    EXPECT_THAT(outcome([&] { return guarded.obtain(path, ignore_progress).files.at(0).string(); }),
                HasSubstr("is not a model's name"));
    EXPECT_THAT(outcome([&] {
                  guarded.create("new", {.from = {path}}, {.folder = root_}, ignore_progress);
                  return "created";
                }),
                HasSubstr("is not a model's name"));
    EXPECT_THAT(outcome([&] { return guarded.describe(path).name; }), HasSubstr("is not a model's name"));
  }
}

}  // namespace
}  // namespace snug::store
