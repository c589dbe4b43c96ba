#include "backends/gpu/ggml/stage_weights.h"

#include <algorithm>
#include <iterator>

#include "backends/gpu/ggml/transfers.h"

namespace snug::gpu {
namespace {

// A card that still refuses a sixteenth of a matrix is full.
constexpr int most_halvings = 4;

void read_vector(const graph::Weight& weight, const os::InputFile& file, ggml_tensor* tensor) {
  std::vector<std::byte> bytes(weight.row_bytes());
  file.read(weight.experts[0].offset, bytes);
  std::vector<float> numbers(static_cast<std::size_t>(weight.columns));
  gguf::dequantize(weight.type, bytes.data(), numbers);
  ggml().backend_tensor_set(tensor, numbers.data(), 0, sizeof(float) * numbers.size());
}

void read_matrix(const graph::Weight& weight, const Slice& slice, std::span<const os::InputFile> files,
                 std::span<std::byte> buffer, ggml_tensor* tensor) {
  const Bytes step = std::min<Bytes>(largest_transfer, buffer.size() - os::InputFile::direct_slack);
  const Bytes size = weight.row_bytes() * slice.rows;
  for (std::size_t expert = 0; expert < weight.experts.size(); ++expert) {
    const graph::Location& location = weight.experts[expert];
    const Bytes start = location.offset + weight.row_bytes() * slice.first_row;
    for (Bytes done = 0; done < size; done += step) {
      const auto bytes = files[location.part].read_direct(start + done, std::min(step, size - done), buffer);
      ggml().backend_tensor_set(tensor, bytes.data(), size * expert + done, bytes.size());
    }
  }
}

}  // namespace

ggml_tensor* make_tensor(const Tensors& tensors, const graph::Graph& model, const Slice& slice, Place place) {
  const graph::Weight& weight = model[slice.weight];
  const ggml_type type = weight.use == graph::Use::vector ? GGML_TYPE_F32 : to_ggml(weight.type);
  return tensors.make(type, {weight.columns, slice.rows, std::ssize(weight.experts)}, place);
}

StageWeights::StageWeights(Device& device, const graph::Graph& model, const Footprint& footprint, std::size_t stage,
                           memory::Ledger& ledger)
    : model_(&model), reservation_(ledger.reserve(memory::Tag::weights, footprint.weight_bytes(stage))) {
  Bytes tensor_limit = footprint.tensor_limit();
  Bytes buffer_limit = footprint.traits().max_allocation;
  for (int halvings = 0;; ++halvings) {
    slices_ = cut(model, model.stages[stage], tensor_limit, footprint.traits().alignment);
    std::vector<Bytes> sizes;
    std::ranges::transform(slices_, std::back_inserter(sizes), &Slice::size);
    pieces_ = device.allocate_pieces(sizes, buffer_limit, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    if (pieces_.places.size() == slices_.size()) break;

    const Slice& refused = slices_[pieces_.places.size()];
    if (halvings == most_halvings || refused.rows == 1) device.fail_refused(refused.size);
    tensor_limit = buffer_limit = refused.size / 2;
    pieces_ = {};
  }
  descriptions_ = Tensors(slices_.size());
  for (std::size_t i = 0; i < slices_.size(); ++i) {
    tensors_.push_back(make_tensor(descriptions_, model, slices_[i], pieces_.places[i]));
  }
}

void StageWeights::read(std::span<const os::InputFile> files, std::span<std::byte> buffer) {
  for (std::size_t i = 0; i < slices_.size(); ++i) {
    const graph::Weight& weight = (*model_)[slices_[i].weight];
    if (weight.use == graph::Use::vector) {
      read_vector(weight, files[weight.experts[0].part], tensors_[i]);
    } else {
      read_matrix(weight, slices_[i], files, buffer, tensors_[i]);
    }
  }
  for (const os::InputFile& file : files) file.check_unchanged();
}

std::vector<Slice> StageWeights::slices(graph::WeightId weight) const {
  std::vector<Slice> found;
  std::ranges::copy_if(slices_, std::back_inserter(found), [&](const Slice& slice) { return slice.weight == weight; });
  return found;
}

ggml_tensor* StageWeights::tensor(const Slice& slice) const {
  const auto found = std::ranges::find_if(
      slices_, [&](const Slice& other) { return other.weight == slice.weight && other.first_row == slice.first_row; });
  return tensors_.at(found - slices_.begin());
}

}  // namespace snug::gpu
