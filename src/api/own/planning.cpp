#include "api/own/planning.h"

#include <mutex>

#include "plan/plan_json.h"
#include "scheduler/planning.h"
#include "service/parameters.h"

namespace snug::api {

json::Object plan_for(Call& call, const service::Target& target) {
  const std::shared_ptr<const service::Model> model = call.service().open(target);
  const graph::Graph& graph = *model->weights.graph;
  const service::Parameters& own = model->parameters;

  const scheduler::Settings& settings = call.service().settings().scheduler;
  const scheduler::Sharing sharing = call.service().snapshot().sharing;
  plan::Wishes wishes = sharing.for_a_model(settings.wishes);
  wishes.context = settings.context_for(graph);
  wishes.parallel = settings.parallel.value_or(1);
  const Field options = call.body()["options"];
  if (const int context = options["num_ctx"].integer().value_or(0); context > 0) wishes.context = context;
  const std::optional<int> layers = options["num_gpu"].integer();
  wishes.gpu_layers = settings.gpu_layers_for(layers ? layers : own.gpu_layers);

  auto [machine, outcome] = [&] {
    // One at a time, since each may start a process that probes the cards.
    static std::mutex planning;
    const std::scoped_lock lock(planning);
    return scheduler::plan_for_this_machine(graph, model->weights.files, wishes, {}, {}, sharing);
  }();
  if (!wishes.context && own.context_ceiling) {
    service::keep_under_ceiling(outcome, *own.context_ceiling, graph, machine, wishes);
  }
  if (const auto* refusal = std::get_if<plan::Refusal>(&outcome)) throw scheduler::Refused(*refusal);
  const auto& chosen = std::get<plan::Plan>(outcome);
  call.warn(chosen.warnings);
  return plan::to_json(chosen, plan::alternatives(graph, machine, wishes, chosen));
}

}  // namespace snug::api
