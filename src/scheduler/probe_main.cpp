// The probe's own process.
#include <cstdlib>

#include "models/models.h"
#include "scheduler/child.h"
#include "scheduler/probe.h"

namespace snug::scheduler {
namespace {

class Prober {
 public:
  Answer operator()(const FindCards& /*question*/) const { return gpu::find_cards(); }

  Answer operator()(const gpu::Card& card) const { return gpu::measure(card); }

  Answer operator()(const CheckStages& question) {
    if (!model_) model_ = models::build_graph(open_again(question.model).header);
    return gpu::unsupported_stages(question.card, *model_, question.shape, question.capacity);
  }

 private:
  std::optional<graph::Graph> model_;
};

Answer answer(Prober& prober, std::string_view question) {
  try {
    return std::visit(prober, decode_question(question));
  } catch (const std::exception& error) {
    return Failed{.message = error.what()};
  }
}

}  // namespace

int probe_main() {
  return serve_parent("snug-probe", [](os::Channel parent) {
    Prober prober;
    std::string buffer;
    gpu::on_fatal_error([&](const backends::DeviceError& error, bool /*about_memory*/) {
      parent.send(encode(Answer(Failed{.message = error.what()}), buffer));
      std::_Exit(1);
    });
    while (!parent.ended()) {
      if (const auto question = parent.receive(os::Channel::forever)) {
        parent.send(encode(answer(prober, *question), buffer));
      }
    }
    return 0;
  });
}

}  // namespace snug::scheduler
