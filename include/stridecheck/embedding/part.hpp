#pragma once

#include <array>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <stridecheck/embedding/search.hpp>
#include <stridecheck/training/part.hpp>
#include <string>
#include <vector>

namespace stridecheck {

/// Takes the whole table and keeps its share. Each result is whole, on every rank.
template <class S>
concept ShardedEmbedding = std::constructible_from<S, Rank&, const at::Tensor&, const EmbeddingOptions&> &&
                           requires(S& embedding, const at::Tensor& tensor) {
                             { embedding.lookup(tensor) } -> std::convertible_to<at::Tensor>;
                             { embedding.gradient(tensor, tensor) } -> std::convertible_to<at::Tensor>;
                           };

/// Of the logits `hidden @ table.T`, averaged over the labels that are not `ignored_label`.
struct CrossEntropy {
  at::Tensor loss;
  at::Tensor hidden_gradient;
  at::Tensor table_gradient;
};

namespace detail {

template <class S>
concept Resizes = requires(S& embedding, std::int64_t rows) { embedding.resize(rows); };

template <class S>
concept HasCrossEntropy = requires(S& embedding, const at::Tensor& tensor, double smoothing) {
  { embedding.cross_entropy(tensor, tensor, smoothing) } -> std::convertible_to<CrossEntropy>;
};

struct EmbeddingPart : ComponentPart<EmbeddingCase> {
  static constexpr std::string_view suite = "embedding";
  static constexpr std::array<std::string_view, 2> operation_names{"lookup", "cross_entropy"};

  template <class S>
  static constexpr bool is_component = ShardedEmbedding<S>;

  template <class S>
  static constexpr std::size_t operation_count = HasCrossEntropy<S> ? 2 : 1;

  template <class S>
  static Json declared() {
    return {{"resizes", Resizes<S>}};
  }

  static std::size_t operation_index(const Case& drawn) { return drawn.cross_entropy ? 1 : 0; }
  static void complete(Case& drawn, const Field& /*field*/, std::string_view operation) {
    drawn.cross_entropy = operation == operation_names[1];
  }
  static Case draw(Dice& dice, const DrawRequest& request) {
    return draw_embedding(dice, request, request.declared.at("component").at("resizes"));
  }
  static std::vector<Case> shrink(const Case& drawn) { return smaller_embeddings(drawn); }
  static std::vector<Feature<Case>> features(const Case& drawn) { return embedding_features(drawn); }
  static std::int64_t elements(const Case& drawn) {
    return std::max({drawn.rows, drawn.final_rows(), std::int64_t{std::ssize(drawn.ids)}}) * drawn.width;
  }

  static double footprint(const Case& drawn) { return static_cast<double>(elements(drawn) * drawn.world); }

  static std::vector<std::string> describe(const Case& drawn) {
    return {cat("a table of ", drawn.rows, " by ", drawn.width, " on ",
                heading(drawn, {"world", "seed", "dtype", "rows", "width", "ids", "id_layout"})),
            cat(drawn.cross_entropy ? "labels " : "ids ", bracketed(drawn.ids), ", ", id_layout(drawn))};
  }

  template <ShardedEmbedding S>
  static Observation run(Rank& rank, const Case& drawn) {
    const auto guarded =
        GuardedTensor::poisoned(id_layout(drawn), drawn.int32_ids ? Dtype::int32 : Dtype::int64, {}, rank.device());
    const at::Tensor ids = guarded.tensor().copy_(ids_of(drawn));
    const auto on_device = [&](const at::Tensor& tensor) { return tensor.to(rank.device(), scalar_type(drawn.dtype)); };
    S embedding(rank, on_device(table_of(drawn)), drawn.options);
    if constexpr (Resizes<S>) {
      if (drawn.resized_rows) embedding.resize(*drawn.resized_rows);
    }
    Observation observation;
    if (!drawn.cross_entropy) {
      observation.tensors["output"] = embedding.lookup(ids);
      observation.tensors["table gradient"] =
          at::Tensor(embedding.gradient(ids, on_device(rows_for_ids(drawn)))).to_dense();
    } else if constexpr (HasCrossEntropy<S>) {
      const CrossEntropy result = embedding.cross_entropy(on_device(rows_for_ids(drawn)), ids, drawn.smoothing);
      observation.tensors = {{"cross entropy", result.loss},
                             {"hidden gradient", result.hidden_gradient},
                             {"table gradient", result.table_gradient}};
    }
    note_damage(observation, "ids", guarded, Access::write);
    if (!ids.cpu().to(at::kLong).equal(ids_of(drawn)))
      observation.notes["damage"] = "ids\nthey are read-only, and have changed";
    return observation;
  }

  static std::vector<Expectation> reference(const Case& drawn, const ReferenceSetup& setup) {
    for (const std::int64_t id : drawn.ids) {
      if (is_stray(drawn, id))
        throw InvalidInput(cat("id ", id, " is out of range for a table of ", counted(drawn.final_rows(), "row")));
    }
    const AutogradScope scope;
    const at::Tensor table = at::constant_pad_nd(table_of(drawn), {0, 0, 0, drawn.final_rows() - drawn.rows})
                                 .to(setup.device)
                                 .requires_grad_();
    const at::Tensor ids = ids_of(drawn).to(setup.device);
    const at::Tensor rows = rows_for_ids(drawn).to(setup.device);
    return std::vector(static_cast<std::size_t>(setup.world), drawn.cross_entropy
                                                                  ? expect_loss(drawn, table, ids, rows)
                                                                  : expect_lookup(drawn, table, ids, rows));
  }

  static Layout id_layout(const Case& drawn) {
    return drawn.id_layout.value_or(Layout::contiguous({std::ssize(drawn.ids)}));
  }
  static at::Tensor ids_of(const Case& drawn) { return at::tensor(drawn.ids, at::kLong).view(id_layout(drawn).shape); }

  // Eighths keep the logits exact, and small enough that no probability vanishes.
  static at::Tensor table_of(const Case& drawn) {
    return value_tensor({drawn.rows, drawn.width},
                        drawn.cross_entropy ? Values{Pattern::integers, 8, -3} : Values{Pattern::nonzero, 255},
                        {drawn.seed});
  }

  /// The output's gradient, or the hidden states. Sixty-four of them add up exactly in bfloat16.
  static at::Tensor rows_for_ids(const Case& drawn) {
    Shape shape = id_layout(drawn).shape;
    shape.push_back(drawn.width);
    return value_tensor(shape, {Pattern::nonzero, drawn.cross_entropy ? 2 : 4}, {drawn.seed, 0, 1});
  }

 private:
  static Expectation expect_lookup(const Case& drawn, const at::Tensor& table, const at::Tensor& ids,
                                   const at::Tensor& output_gradient) {
    const at::Tensor output = at::embedding(table, ids, drawn.options.padding_idx.value_or(-1));
    output.backward(output_gradient);
    return {{"output", {output.detach().to(scalar_type(drawn.dtype))}},
            {"table gradient", {table.grad().to(scalar_type(drawn.dtype))}}};
  }

  static Expectation expect_loss(const Case& drawn, const at::Tensor& table, const at::Tensor& labels,
                                 const at::Tensor& hidden) {
    const at::Tensor logits = hidden.requires_grad_().matmul(table.t());
    const at::Tensor loss =
        at::cross_entropy_loss(logits, labels, {}, at::Reduction::Mean, ignored_label, drawn.smoothing);
    loss.backward();
    // In float32, a sum over the vocabulary and one over the labels round once a term; the exponential and the
    // logarithm magnify a rounding by the range of the logits. A row of the logits' gradient sums to at most 2.
    const double range =
        2 * logits.detach().abs().max().item<double>() + std::log(static_cast<double>(table.size(0))) + 1;
    const double error =
        (static_cast<double>(table.size(0) + labels.numel() + 8) + range) * unit_roundoff(Dtype::float32);
    const auto within = [](const at::Tensor& value, double bound) {
      return Expected{value.detach(), at::full_like(value.detach(), bound)};
    };
    return {{"cross entropy", within(loss, error * range)},
            {"hidden gradient", within(hidden.grad(), 2 * error * table.detach().abs().max().item<double>())},
            {"table gradient", within(table.grad(), 2 * error * hidden.detach().abs().max().item<double>())}};
  }
};

}  // namespace detail
}  // namespace stridecheck
