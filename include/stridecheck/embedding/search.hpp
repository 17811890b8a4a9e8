#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <set>
#include <stridecheck/embedding/case.hpp>
#include <vector>

// Draws, shrinks and features of embedding cases.
namespace stridecheck::detail {

inline bool is_stray(const EmbeddingCase& drawn, std::int64_t id) {
  return (id < 0 || id >= drawn.final_rows()) && (!drawn.cross_entropy || id != ignored_label);
}

/// Half lie at or beside the edge of a shard, however the rows are split.
inline std::int64_t draw_id(Dice& dice, std::int64_t rows, int world) {
  if (dice.percent(50)) return dice.between<std::int64_t>(0, rows - 1);
  const std::int64_t share = dice.percent(50) ? rows / world : (rows + world - 1) / world;
  return std::clamp<std::int64_t>(share * dice.between(0, world) - dice.between(0, 1), 0, rows - 1);
}

inline EmbeddingCase draw_embedding(Dice& dice, const DrawRequest& request, bool can_resize) {
  EmbeddingCase drawn{request.operation == "cross_entropy", request.world, dice.word(), dice.pick(compute_dtypes)};
  drawn.rows = dice.percent(10) ? dice.between(13, 300) : dice.between(1, 12);
  drawn.width = dice.between(1, 8);
  drawn.options = {.by_columns = dice.percent(35), .sparse = dice.percent(25)};
  if (dice.percent(35)) drawn.options.padding_idx = draw_id(dice, drawn.rows, drawn.world);
  if (can_resize && dice.percent(20)) drawn.resized_rows = std::max<std::int64_t>(1, drawn.rows + dice.between(-3, 5));
  Shape shape = drawn.cross_entropy ? Shape{dice.between(1, 8)} : draw_small_shape(dice);
  while (element_count(shape) > 24) shape.erase(shape.begin());
  drawn.id_layout = draw_eager_layout(dice, shape, 40);
  drawn.ids.resize(static_cast<std::size_t>(element_count(shape)));
  const bool all_padding = drawn.options.padding_idx && dice.percent(10);
  for (std::int64_t& id : drawn.ids) {
    id = all_padding ? *drawn.options.padding_idx : draw_id(dice, drawn.final_rows(), drawn.world);
    if (drawn.cross_entropy && dice.percent(20)) id = ignored_label;
  }
  if (!drawn.ids.empty() && dice.percent(4)) drawn.ids.back() = dice.pick<std::int64_t>({-1, drawn.final_rows(), 1000});
  drawn.int32_ids = dice.percent(30);
  drawn.smoothing = dice.pick({0.0, 0.1, 0.5});
  conform(drawn);
  return drawn;
}

inline std::vector<EmbeddingCase> smaller_embeddings(const EmbeddingCase& drawn) {
  using Case = EmbeddingCase;
  ShrinkList<Case> shrinks(drawn);
  shrinks.offer_removals(&Case::ids);
  shrinks.offer_lower(&Case::world, 2);
  shrinks.offer_lower<std::int64_t>(&Case::width, 1);
  for (const std::int64_t rows : smaller_sizes(drawn.rows)) {
    shrinks.offer([&](Case& c) {
      c.rows = rows;
      if (c.resized_rows) c.resized_rows = std::max<std::int64_t>(1, *c.resized_rows - (drawn.rows - rows));
      if (c.options.padding_idx) *c.options.padding_idx %= rows;
      for (std::int64_t& id : c.ids) id = id < 0 || is_stray(drawn, id) ? id : std::min(id, c.final_rows() - 1);
    });
  }
  for (std::size_t i = 0; i < drawn.ids.size(); ++i) {
    for (const std::int64_t id : smaller_sizes(drawn.ids[i], 0)) shrinks.offer([&](Case& c) { c.ids[i] = id; });
  }
  offer_simpler_layouts(shrinks, drawn);
  shrinks.offer([](Case& c) { c.seed = 0; });
  return shrinks.take();
}

inline std::vector<Feature<EmbeddingCase>> embedding_features(const EmbeddingCase& drawn) {
  using Case = EmbeddingCase;
  FeatureList<Case> features;
  const auto replace_ids = [&](std::string_view name, auto is_so) {
    features.add(std::ranges::any_of(drawn.ids, [&](std::int64_t id) { return is_so(drawn, id); }), name,
                 [is_so](Case& c) {
                   for (std::int64_t& id : c.ids) id = is_so(c, id) ? 0 : id;
                 });
  };
  replace_ids("negative_id", [](const Case& c, std::int64_t id) { return id < 0 && is_stray(c, id); });
  replace_ids("id_past_the_end", [](const Case& c, std::int64_t id) { return id >= c.final_rows(); });
  replace_ids("ignored_label", [](const Case& c, std::int64_t id) { return c.cross_entropy && id == ignored_label; });
  features.add(std::set(drawn.ids.begin(), drawn.ids.end()).size() < drawn.ids.size(), "repeated_id", [](Case& c) {
    std::set<std::int64_t> seen;
    std::erase_if(c.ids, [&](std::int64_t id) { return !seen.insert(id).second; });
  });
  add_layout_features(features, drawn);
  features.add(drawn.dtype != Dtype::float32, name(drawn.dtype), [](Case& c) { c.dtype = Dtype::float32; });
  features.add(drawn.options.by_columns, "by_columns", [](Case& c) { c.options.by_columns = false; });
  features.add(drawn.options.padding_idx.has_value(), "padding_idx", [](Case& c) { c.options.padding_idx.reset(); });
  features.add(drawn.options.sparse, "sparse", [](Case& c) { c.options.sparse = false; });
  features.add(drawn.int32_ids, "int32_ids", [](Case& c) { c.int32_ids = false; });
  features.add(drawn.smoothing > 0, "smoothing", [](Case& c) { c.smoothing = 0; });
  features.add(drawn.resized_rows.has_value(), "resized", [](Case& c) { c.rows = c.final_rows(); });
  const auto split = drawn.options.by_columns ? &Case::width : &Case::rows;
  features.add(drawn.*split % drawn.world != 0, "uneven_shards",
               [split](Case& c) { c.*split = (c.*split / c.world + 1) * c.world; });
  // Logits are split by row of the table, however the table is.
  const auto logits_split = drawn.cross_entropy ? &Case::rows : split;
  features.add(std::min(drawn.*split, drawn.*logits_split) < drawn.world, "empty_shard", [=](Case& c) {
    for (const auto size : {split, logits_split}) c.*size = c.*size < c.world ? c.world + 1 : c.*size;
  });
  return features.take();
}

}  // namespace stridecheck::detail
