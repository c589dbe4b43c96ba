#include "backends/cpu/weights/pager.h"

#include <algorithm>

#include "backends/cpu/weights/vector_weights.h"
#include "base/error.h"

namespace snug::cpu {
namespace {

// Large enough that few frames lie outside huge pages, and small enough that each is soon filled.
constexpr Bytes segment_bytes = 64 * MiB;

// Weight bytes times tokens that a thread gets through in some ten milliseconds. Memory is given up between waves.
constexpr Bytes wave_work = 1 * GiB;

}  // namespace

Pager::Pager(const graph::Graph& model, std::span<const os::InputFile> files, int ring_slots, ThreadPool& pool,
             memory::Ledger& ledger)
    : model_(&model),
      files_(files),
      pool_(&pool),
      ledger_(&ledger),
      slices_(model),
      tables_(ledger.reserve(memory::Tag::weights, Residence::bytes_per_slice * slices_.count())),
      residence_(slices_, ledger),
      reader_(model, files, slices_, ring_slots, ledger) {
  pending_.reserve(static_cast<std::size_t>(slices_.count()));
  wave_.reserve(most_wave_operands);
  reads_.reserve(static_cast<std::size_t>(ring_slots));
}

void Pager::host(const std::vector<bool>& stages) {
  std::vector<Need> needs(slices_.sheets().size(), Need::nothing);
  first_experts_ = nullptr;
  for (std::size_t index = 0; index < stages.size(); ++index) {
    const graph::Stage& stage = model_->stages[index];
    Need need = stage.kind == graph::StageKind::input ? Need::some_rows : Need::every_row;
    if (stage.kind == graph::StageKind::experts) need = Need::some_experts;
    for (std::size_t node = stage.first_node; node < stage.end_node && stages[index]; ++node) {
      for (const Sheet& sheet : slices_.of_node(node)) {
        needs[&sheet - slices_.sheets().data()] = need;
        if (need == Need::some_experts && first_experts_ == nullptr) first_experts_ = &sheet;
      }
    }
  }
  const auto held = hold();
  residence_.set_needs(std::move(needs));
}

Bytes Pager::missing_bytes() {
  const auto held = hold();
  return residence_.missing_bytes();
}

void Pager::fill(Bytes most, memory::Cushion cushion, const Progress& progress) {
  cushion.bytes = std::max(cushion.bytes, 2 * memory::Ledger::headroom);
  const auto allowance = [&] { return std::min(ledger_->unused(), cushion.to_take(ledger_->room().bytes)); };
  Bytes total = std::min({most, missing_bytes(), ledger_->unused()});
  if (const auto held = hold(); total == 0 || total < residence_.next_bytes()) return;
  total = std::min(total, allowance());
  std::vector<int> added;
  for (Bytes done = 0; done < total;) {
    progress("loading", done, total);
    const auto held = hold();
    const Bytes before = residence_.resident_bytes();
    try {
      residence_.grow(std::min({total - done, allowance(), std::max(segment_bytes, slices_.slot_bytes())}), added);
      done += residence_.resident_bytes() - before;
      load(added);
    } catch (const Error& error) {
      residence_.shrink(residence_.resident_bytes() - std::min(before, residence_.resident_bytes()));
      if (error.failure() != Failure::memory) throw;
    }
    if (residence_.resident_bytes() <= before) break;
  }
  progress("loading", total, total);
}

void Pager::load(std::span<const int> slices) {
  start_visit({});
  loading_ = true;
  for (const int slice : slices) pending_.push_back({slice, 1});
  std::ranges::sort(pending_, {}, &Wanted::slice);
  while (next_wave()) {
  }
}

void Pager::pay_owed() {
  if (owed_ > 0) residence_.shrink(owed_.exchange(0));
}

std::unique_lock<std::mutex> Pager::hold() {
  std::unique_lock held(mutex_);
  pay_owed();
  return held;
}

void Pager::give_up(Bytes size) {
  const auto held = hold();
  residence_.shrink(size);
}

void Pager::ask_back(Bytes size) {
  owed_ = size;
  if (const std::unique_lock held(mutex_, std::try_to_lock); held) pay_owed();
}

void Pager::read_row(graph::WeightId table, int row, std::span<float> numbers) const {
  const int slice = slices_.of_weight(table).slice_at(0, row);
  if (residence_.panels(slice) == nullptr) return read_row_from_file(files_, (*model_)[table], row, numbers);
  const Operand rows = in_memory(slice);
  cpu::read_row(rows.matrix, row - rows.slice.first_row, numbers);
}

void Pager::copy_rows(graph::WeightId matrix, std::span<const int> experts, int first_row, int rows, std::byte* to) {
  const auto held = hold();
  const Sheet& sheet = slices_.of_weight(matrix);
  const int end_row = first_row + rows;
  start_visit({});
  for (const int expert : experts) {
    for (int slice = sheet.slice_at(expert, first_row); slice <= sheet.slice_at(expert, end_row - 1); ++slice) {
      pending_.push_back({slice, 1});
    }
  }
  // By the panel, since a few slices would leave most threads idle.
  const int panels = sheet.slice_rows / panel_rows;
  while (next_wave()) {
    pool_->for_each(static_cast<int>(wave_.size()) * panels, 1, [&](int item) {
      const auto& [slice, up, gate] = wave_[item / panels];
      const int start = slice.first_row + item % panels * panel_rows;
      const int first = std::max(first_row, start);
      const int end = std::min(end_row, start + panel_rows);
      if (first >= end) return;
      const std::ptrdiff_t index = std::ranges::lower_bound(experts, slice.expert) - experts.begin();
      cpu::copy_rows(matrix == sheet.matrix ? up : gate, first - slice.first_row, end - first,
                     to + (*model_)[matrix].row_bytes() * (index * rows + first - first_row));
    });
  }
}

void Pager::start_visit(std::span<const Sheet> sheets) {
  sheets_ = sheets;
  loading_ = false;
  pending_.clear();
  wave_.clear();
}

void Pager::want_node(std::size_t node, std::span<const int> tokens_by_expert, int batch_tokens) {
  start_visit(slices_.of_node(node));
  tokens_by_expert_ = tokens_by_expert;
  if (sheets_.data() == first_experts_) residence_.experts().start_pass(batch_tokens);
  for (const Sheet& sheet : sheets_) {
    for (int expert = 0; expert < sheet.experts; ++expert) {
      const int tokens = tokens_by_expert[expert];
      for (int slice = sheet.slice_at(expert, 0); tokens > 0 && slice < sheet.slice_at(expert + 1, 0); ++slice) {
        pending_.push_back({slice, tokens});
        if (sheet.experts > 1) residence_.experts().note_use(slice, tokens);
      }
    }
  }
}

// Works out afresh each time what to read, so a skipped node or a loss of memory needs no care of its own.
bool Pager::next_wave() {
  end_wave();
  while (true) {
    pay_owed();
    reads_.clear();
    if (loading_ || residence_.missing_bytes() > 0) {
      for (const Wanted& wanted : pending_) {
        if (std::ssize(reads_) < reader_.slots() && must_read(wanted.slice)) reads_.push_back(wanted.slice);
      }
      if (!sheets_.empty()) look_ahead();
    }
    reader_.follow(reads_);
    if (pending_.empty()) return false;
    gather_wave();
    if (!wave_.empty()) return true;
    const auto start = std::chrono::steady_clock::now();
    reader_.wait();
    if (!sheets_.empty()) waited_ += std::chrono::steady_clock::now() - start;
  }
}

// Into the next pass too, but not past a router.
void Pager::look_ahead() {
  const std::span<const Sheet> all = slices_.sheets();
  const Sheet* last = &sheets_.back();
  int steps = 64 * reader_.slots();  // bounds the search where little is streamed
  const auto add = [&](int first, int end) {
    for (int slice = first; slice < end && std::ssize(reads_) < reader_.slots() && steps-- > 0; ++slice) {
      if (must_read(slice)) reads_.push_back(slice);
    }
  };
  for (std::size_t ahead = 1; ahead <= all.size() - sheets_.size() && steps-- > 0; ++ahead) {
    const Sheet& sheet = all[(last - all.data() + ahead) % all.size()];
    const Need need = residence_.need(sheet);
    if (need == Need::every_row) add(sheet.first_slice, sheet.end_slice());
    if (need == Need::some_experts) {
      const bool routed = ahead == 1 && last->gate && residence_.need(*last) == Need::some_experts;
      if (!routed) return;
      for (int expert = 0; expert < sheet.experts; ++expert) {
        if (tokens_by_expert_[expert] > 0) add(sheet.slice_at(expert, 0), sheet.slice_at(expert + 1, 0));
      }
    }
    if (std::ssize(reads_) == reader_.slots()) return;
  }
}

void Pager::gather_wave() {
  // While the disk has work, a wave must end before the ring runs dry.
  const int most = reads_.empty() ? most_wave_operands : std::clamp(reader_.slots() / 2, 4, most_wave_operands);
  Bytes work = 0;
  std::erase_if(pending_, [&](const Wanted& wanted) {
    if (std::ssize(wave_) == most || work >= wave_work * pool_->size()) return false;
    if (!must_read(wanted.slice)) {
      wave_.push_back(in_memory(wanted.slice));
    } else if (const auto data = reader_.arrived(wanted.slice)) {
      wave_.push_back(operand_at(wanted.slice, Layout::file, *data));
    } else {
      return false;
    }
    work += slices_.bytes(wave_.back().slice) * wanted.tokens;
    return true;
  });
}

// What came from the disk stays in memory if it has a frame, or earns one.
void Pager::end_wave() {
  std::erase_if(wave_, [&](const Operand& operand) {
    if (operand.matrix.layout == Layout::panels) return true;
    return !loading_ &&
           !(residence_.need(*operand.slice.sheet) == Need::some_experts && residence_.admit(operand.slice.index()));
  });
  pool_->for_each(static_cast<int>(wave_.size()), 1, [&](int index) {
    const auto& [slice, matrix, gate] = wave_[index];
    std::byte* panels = residence_.panels(slice.index());
    if (panels == nullptr) return;
    pack(matrix, panels);
    if (slice.sheet->gate) pack(gate, panels + slices_.gate_offset(slice));
  });
  wave_.clear();
}

Operand Pager::in_memory(int slice) const {
  const std::byte* panels = residence_.panels(slice);
  return operand_at(slice, Layout::panels, {panels, panels + slices_.gate_offset(slices_[slice])});
}

Operand Pager::operand_at(int slice, Layout layout, memory::Ring::Data data) const {
  Operand operand{slices_[slice]};
  operand.matrix = slices_.part(operand.slice, operand.slice.sheet->matrix, layout);
  operand.matrix.data = data[0];
  if (const auto gate = operand.slice.sheet->gate) {
    operand.gate = slices_.part(operand.slice, *gate, layout);
    operand.gate.data = data[1];
  }
  return operand;
}

}  // namespace snug::cpu
