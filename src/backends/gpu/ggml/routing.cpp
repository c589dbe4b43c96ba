#include "backends/gpu/ggml/routing.h"

#include <cmath>
#include <utility>

namespace snug::gpu {
namespace {

// Gives each result in turn its own part of a node's work.
class Work {
 public:
  Work(Place start, Bytes alignment) : next_(start), alignment_(alignment) {}

  ggml_tensor* operator()(ggml_tensor* result) {
    return put(result, std::exchange(next_, next_ + round_up(result->nb[3] * result->ne[3], alignment_)));
  }

 private:
  Place next_;
  Bytes alignment_;
};

// A group is as good as its best expert, or with a bias as its best two. Overwrites the ranks of those that lose.
ggml_tensor* rule_out_groups(const Program& program, const graph::Route& route, ggml_tensor* ranks, Work& work) {
  const Ggml& g = ggml();
  ggml_context* context = program.context();
  const std::int64_t size = ranks->ne[0] / route.groups;
  const std::int64_t rows = ranks->ne[1];
  const int counted = route.bias ? 2 : 1;
  const int losers = route.groups - route.groups_used;

  ggml_tensor* members = g.reshape_3d(context, ranks, size, route.groups * rows, 1);
  ggml_tensor* order = work(g.argsort(context, members, GGML_SORT_ORDER_DESC));
  ggml_tensor* best = work(g.get_rows(context, g.reshape_3d(context, ranks, 1, size, route.groups * rows),
                                      g.view_2d(context, order, counted, route.groups * rows, order->nb[1], 0)));
  ggml_tensor* group_ranks = work(g.sum_rows(context, g.reshape_3d(context, best, counted, route.groups, rows)));
  order = work(g.argsort(context, g.reshape_3d(context, group_ranks, route.groups, rows, 1), GGML_SORT_ORDER_ASC));

  ggml_tensor* lowest = work(g.fill(
      context, g.view_3d(context, ranks, size, losers, rows, sizeof(float) * size, sizeof(float) * size * losers, 0),
      -INFINITY));
  ggml_tensor* left = g.set_rows(context, g.reshape_3d(context, ranks, size, route.groups, rows), lowest,
                                 g.view_2d(context, order, losers, rows, order->nb[1], 0));
  return g.reshape_3d(context, left, ranks->ne[0], rows, 1);
}

}  // namespace

Routed lower_route(Program& program, const graph::Route& route, int used, ggml_tensor* logits, ggml_tensor* bias,
                   const RoutePlaces& places) {
  constexpr float least_sum = 1e-20F;
  const Ggml& g = ggml();
  ggml_context* context = program.context();
  const std::int64_t rows = logits->ne[1];
  Work work(places.work, places.alignment);

  ggml_tensor* scores = work((route.score == graph::Route::Score::sigmoid ? g.sigmoid : g.soft_max)(context, logits));
  ggml_tensor* ranks = bias == nullptr ? scores : work(g.add(context, scores, bias));
  // Without a bias the ranks are the scores, but only those of experts that are not chosen are overwritten.
  if (route.groups > 1) ranks = rule_out_groups(program, route, ranks, work);
  ggml_tensor* order = put(g.argsort(context, ranks, GGML_SORT_ORDER_DESC), places.order);
  ggml_tensor* chosen = g.view_2d(context, order, used, rows, order->nb[1], 0);

  ggml_tensor* shares =
      put(g.get_rows(context, g.reshape_3d(context, scores, 1, logits->ne[0], rows), chosen), places.shares);
  if (route.normalised) {
    shares = g.reshape_3d(context, shares, used, rows, 1);
    ggml_tensor* sums = g.clamp(context, work(g.sum_rows(context, shares)), least_sum, INFINITY);
    shares = g.reshape_3d(context, put(g.div(context, shares, sums), places.shares), 1, used, rows);
  }
  if (route.factor != 1) shares = put(g.scale(context, shares, route.factor), places.shares);
  return {chosen, shares};
}

}  // namespace snug::gpu
