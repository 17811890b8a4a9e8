#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <set>
#include <stridecheck/suites/components/component_cases.hpp>
#include <stridecheck/suites/components/embedding_case.hpp>
#include <vector>

// Draws, shrinks and features of embedding cases.
namespace stridecheck::detail {

inline bool is_stray(const EmbeddingCase& drawn, std::int64_t id) {
  return (id < 0 || id >= drawn.final_rows()) && (!drawn.cross_entropy || id != ignored_label);
}

/// Half lie at or beside the edge of a shard, however the rows are split.
inline std::int64_t draw_id(Choices& choices, std::int64_t rows, int world) {
  if (choices.percent(50)) return choices.between<std::int64_t>(0, rows - 1);
  const std::int64_t share = choices.percent(50) ? rows / world : (rows + world - 1) / world;
  return std::clamp<std::int64_t>(share * choices.between(0, world) - choices.between(0, 1), 0, rows - 1);
}

inline EmbeddingCase draw_embedding(Choices& choices, const DrawRequest& request, bool can_resize) {
  EmbeddingCase drawn{request.operation == "cross_entropy", request.world, choices.word(),
                      choices.pick(compute_dtypes)};
  drawn.rows = choices.percent(10) ? choices.between(13, 300) : choices.between(1, 12);
  drawn.width = choices.between(1, 8);
  drawn.options = {.by_columns = choices.percent(35), .sparse = choices.percent(25)};
  if (choices.percent(35)) drawn.options.padding_idx = draw_id(choices, drawn.rows, drawn.world);
  if (can_resize && choices.percent(20))
    drawn.resized_rows = std::max<std::int64_t>(1, drawn.rows + choices.between(-3, 5));
  Shape shape = drawn.cross_entropy ? Shape{choices.between(1, 8)} : draw_small_shape(choices);
  while (element_count(shape) > 24) shape.erase(shape.begin());
  drawn.id_layout = draw_eager_layout(choices, shape, 40);
  drawn.ids.resize(static_cast<std::size_t>(element_count(shape)));
  const bool all_padding = drawn.options.padding_idx && choices.percent(10);
  for (std::int64_t& id : drawn.ids) {
    id = all_padding ? *drawn.options.padding_idx : draw_id(choices, drawn.final_rows(), drawn.world);
    if (drawn.cross_entropy && choices.percent(20)) id = ignored_label;
  }
  if (!drawn.ids.empty() && choices.percent(4))
    drawn.ids.back() = choices.pick<std::int64_t>({-1, drawn.final_rows(), 1000});
  drawn.int32_ids = choices.percent(30);
  drawn.smoothing = choices.pick({0.0, 0.1, 0.5});
  normalise(drawn);
  return drawn;
}

inline std::vector<ShrinkPass<EmbeddingCase>> smaller_embeddings(const EmbeddingCase& drawn) {
  using Case = EmbeddingCase;
  ShrinkList<Case> shrinks(drawn, normalise);
  shrinks.begin_pass("items");
  shrinks.offer_removals(&Case::ids);
  shrinks.offer_fewer_ranks();
  shrinks.begin_pass("sizes");
  shrinks.offer_lower<std::int64_t>(&Case::width, 1);
  for (const std::int64_t rows : smaller_sizes(drawn.rows)) {
    shrinks.offer([&](Case& c) {
      c.rows = rows;
      if (c.resized_rows) c.resized_rows = std::max<std::int64_t>(1, *c.resized_rows - (drawn.rows - rows));
      if (c.options.padding_idx) *c.options.padding_idx %= rows;
      for (std::int64_t& id : c.ids) id = id < 0 || is_stray(drawn, id) ? id : std::min(id, c.final_rows() - 1);
    });
  }
  shrinks.begin_pass("ids");
  for (std::size_t i = 0; i < drawn.ids.size(); ++i) {
    for (const std::int64_t id : smaller_sizes(drawn.ids[i], 0)) shrinks.offer([&](Case& c) { c.ids[i] = id; });
  }
  offer_simpler_layouts(shrinks, drawn);
  shrinks.offer_plain_seed();
  return shrinks.take();
}

inline std::vector<Feature<EmbeddingCase>> embedding_features(const EmbeddingCase& drawn,
                                                              std::vector<std::string>* every_name = nullptr) {
  using Case = EmbeddingCase;
  FeatureList<Case> features(every_name);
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
  for (const Dtype dtype : {Dtype::float16, Dtype::bfloat16})
    features.add(drawn.dtype == dtype, name(dtype), [](Case& c) { c.dtype = Dtype::float32; });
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
  return features.take(normalise);
}

inline Layout id_layout_of(const EmbeddingCase& drawn) {
  return drawn.id_layout.value_or(Layout::contiguous({std::ssize(drawn.ids)}));
}

/// `declared` says whether the subject "resizes".
struct EmbeddingCases : ComponentCases<EmbeddingCases, EmbeddingCase> {
  static constexpr std::string_view name = "lookup";

  static std::vector<std::string> operation_names() { return {"lookup", "cross_entropy"}; }
  static std::string_view operation(const Case& drawn) { return drawn.cross_entropy ? "cross_entropy" : "lookup"; }

  static Case draw(Choices& choices, const DrawRequest& request) {
    return draw_embedding(choices, request, request.declared.at("resizes"));
  }

  static Case read_case(const Json& json) {
    Case stored = read_record_case<Case>(json);
    stored.cross_entropy = lowercase(Field(json, "case").at("operation").text()) == "cross_entropy";
    require_normal(stored, normalise_case);
    return stored;
  }

  static void bind(const Case& stored, const Json& /*declared*/) {
    require_small_footprint(static_cast<double>(elements(stored) * stored.world));
  }

  static std::vector<ShrinkPass<Case>> shrink_passes(const Case& drawn) { return smaller_embeddings(drawn); }
  static std::vector<Feature<Case>> features(const Case& drawn) { return embedding_features(drawn); }

  static std::vector<std::string> every_feature(const Json& /*declared*/) {
    std::vector<std::string> names;
    embedding_features({}, &names);
    return names;
  }

  static std::int64_t elements(const Case& drawn) {
    return std::max({drawn.rows, drawn.final_rows(), std::int64_t{std::ssize(drawn.ids)}}) * drawn.width;
  }

  static std::vector<std::string> describe(const Case& drawn) {
    return {cat("a table of ", drawn.rows, " by ", drawn.width, " on ",
                heading(drawn, {"world", "seed", "dtype", "rows", "width", "ids", "id_layout"})),
            cat(drawn.cross_entropy ? "labels " : "ids ", bracketed(drawn.ids), ", ", id_layout_of(drawn))};
  }
};

}  // namespace stridecheck::detail
