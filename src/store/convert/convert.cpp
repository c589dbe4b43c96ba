#include "store/convert/convert.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "gguf/format.h"
#include "gguf/writer.h"
#include "store/convert/families.h"
#include "store/convert/files.h"
#include "store/convert/mix.h"
#include "store/convert/peft.h"
#include "store/convert/pooling.h"
#include "store/convert/transcoder.h"
#include "store/convert/vocabulary.h"

namespace snug::store::convert {
namespace {

std::pair<std::size_t, Bytes> place(const SourceTensor& tensor) { return {tensor.shard, tensor.offset}; }

gguf::Tensor describe(const Target& target, const Mixer& mixer) {
  gguf::Tensor tensor{target.name};
  const Shape& shape = target.sources.front().shape;
  std::ranges::reverse_copy(shape, tensor.shape.begin());
  if (target.reordering.transposed) std::swap(tensor.shape[0], tensor.shape[1]);
  tensor.shape[2] = target.sources.size();
  tensor.type = mixer.type_for(tensor).value_or(gguf::Type::f32);
  return tensor;
}

const Mix& choose_mix(Quantization asked, const Recipe& recipe) {
  if (asked != Quantization::none) return mix_of(asked);
  const bool is_bf16 = recipe.targets.front().sources.front().type == gguf::Type::bf16;
  return mix_of(is_bf16 ? Quantization::bf16 : Quantization::f16);
}

// Hands the bytes of the weight files to their jobs, and passes over those that belong to none.
class Dispatcher {
 public:
  Dispatcher(std::span<const Job> jobs, std::size_t done, Sink& sink, unsigned threads)
      : jobs_(jobs), done_(done), sink_(sink), transcoder_(sink, threads) {}

  // How much of a weight file the finished jobs have covered.
  Bytes resume_at(std::size_t shard, Bytes shard_size) const {
    if (done_ == 0) return 0;
    const SourceTensor& last = jobs_[done_ - 1].source;
    if (shard == last.shard) return last.offset + last.size;
    return shard < last.shard ? shard_size : 0;
  }

  void receive(std::size_t shard, Bytes position, std::span<const std::byte> bytes) {
    while (!bytes.empty() && done_ < jobs_.size() && jobs_[done_].source.shard == shard) {
      const Job& job = jobs_[done_];
      const std::size_t taken = position < job.source.offset
                                    ? std::min<Bytes>(bytes.size(), job.source.offset - position)
                                    : transcoder_.feed(job, position - job.source.offset, bytes);
      position += taken;
      bytes = bytes.subspan(taken);
      if (position == job.source.offset + job.source.size) sink_.checkpoint(++done_);
    }
  }

 private:
  std::span<const Job> jobs_;
  std::size_t done_;
  Sink& sink_;
  Transcoder transcoder_;
};

}  // namespace

struct Conversion::State {
  Repository& repository;
  std::vector<Shard> shards;
  Bytes output_size = 0;
  std::string start;      // the header and the computed tensors
  std::vector<Job> jobs;  // in the order of the source

  void lay_out(Recipe recipe, Quantization quantization);
  void add_jobs(const Target& target, const gguf::Tensor& tensor, Bytes alignment);
};

void Conversion::State::lay_out(Recipe recipe, Quantization quantization) {
  const Mix& mix = choose_mix(quantization, recipe);
  label(recipe.metadata, mix);
  const Mixer mixer(mix, recipe.metadata, recipe.tied);
  std::ranges::sort(recipe.targets, {}, [](const Target& target) { return place(target.sources.front()); });
  std::vector<gguf::Tensor> tensors;
  tensors.reserve(recipe.computed.size() + recipe.targets.size());
  for (const auto& [name, values] : recipe.computed)
    tensors.push_back({name, gguf::Type::f32, {values.size(), 1, 1, 1}});
  for (const Target& target : recipe.targets) tensors.push_back(describe(target, mixer));

  gguf::Layout layout = gguf::lay_out(recipe.metadata, tensors);
  if (layout.header.size() > gguf::max_header_size) {
    fail("the vocabulary and the template take more than {}", format_bytes(gguf::max_header_size));
  }
  output_size = layout.file_size;
  start = std::move(layout.header);
  start.resize(tensors[recipe.computed.size()].offset);
  auto tensor = tensors.begin();
  for (const auto& [name, values] : recipe.computed) {
    std::memcpy(&start[tensor->offset], values.data(), tensor->size);
    ++tensor;
  }
  for (const Target& target : recipe.targets) add_jobs(target, *tensor++, gguf::alignment(recipe.metadata));
  std::ranges::sort(jobs, {}, [](const Job& job) { return place(job.source); });
}

void Conversion::State::add_jobs(const Target& target, const gguf::Tensor& tensor, Bytes alignment) {
  const Bytes each = tensor.size / target.sources.size();
  for (std::size_t i = 0; i < target.sources.size(); ++i) {
    jobs.push_back({target.name, target.sources[i], target.reordering, tensor.type, tensor.offset + i * each});
  }
  jobs.back().padding = round_up(tensor.size, alignment) - tensor.size;
  batch_size(jobs.back());  // refuses a tensor that is too wide now, and not halfway through a download
}

Conversion::Conversion(Repository& repository, Quantization quantization)
    : state_(std::make_unique<State>(State{repository})) {
  const Json config = read_json(repository, "config.json");
  if (!config) {
    fail("there is no config.json{}",
         repository.size("adapter_config.json") ? ": this is an adapter, and not a whole model" : "");
  }
  check_family(config);
  const Checkpoint checkpoint = read_checkpoint(repository);
  Recipe recipe = make_recipe(config, checkpoint);
  add_pooling(recipe, repository);
  add_vocabulary(recipe, repository, config);

  state_->shards = checkpoint.shards;
  state_->lay_out(std::move(recipe), quantization);
}

Conversion::Conversion(Repository& repository, const gguf::Header& model)
    : state_(std::make_unique<State>(State{repository})) {
  const std::string file(peft_weights);
  const std::optional<Bytes> size = repository.size(file);
  if (!size) {
    fail("there is no {}{}", file,
         repository.size("adapter_model.bin") ? ": the weights are a PyTorch pickle, which snug does not read" : "");
  }
  state_->shards = {{file, *size}};
  const Checkpoint checkpoint = read_checkpoint(repository, state_->shards);
  state_->lay_out(make_adapter_recipe(repository, checkpoint, model), Quantization::none);
}

Conversion::~Conversion() = default;

std::string_view Conversion::header() const { return state_->start; }
Bytes Conversion::output_size() const { return state_->output_size; }

void Conversion::run(Sink& sink, std::uint64_t tensors_done, unsigned threads, const Progress& progress) {
  const std::vector<Job>& jobs = state_->jobs;
  if (tensors_done > jobs.size()) fail("cannot go on after {} tensors: the model has {}", tensors_done, jobs.size());
  if (tensors_done == 0) sink.write(0, std::as_bytes(std::span(state_->start)));

  Bytes total = 0;
  for (const Shard& shard : state_->shards) total = checked_add(total, shard.size);
  Dispatcher dispatcher(jobs, tensors_done, sink, threads);
  Bytes before = 0;
  for (std::size_t i = 0; i < state_->shards.size(); before += state_->shards[i++].size) {
    const Shard& shard = state_->shards[i];
    Bytes position = dispatcher.resume_at(i, shard.size);
    if (position == shard.size) continue;
    state_->repository.stream(shard.file, position, shard.size - position, [&](std::span<const std::byte> bytes) {
      dispatcher.receive(i, position, bytes);
      position += bytes.size();
      progress("converting", before + position, total);
    });
    if (position != shard.size) fail("{} changed its size while it was read", shard.file);
  }
}

}  // namespace snug::store::convert
