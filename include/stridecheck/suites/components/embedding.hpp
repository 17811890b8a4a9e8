#pragma once

#include <concepts>
#include <cstdint>
#include <stridecheck/suites/components/embedding_values.hpp>
#include <stridecheck/tensor/autograd_scope.hpp>
#include <stridecheck/tensor/damage.hpp>
#include <stridecheck/tensor/expected.hpp>
#include <stridecheck/tensor/near_misses.hpp>
#include <stridecheck/tensor/rank.hpp>
#include <stridecheck/tensor/reference_setup.hpp>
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

/// Runs the cases of a `ShardedEmbedding`, and gives their reference.
struct EmbeddingProperty : EmbeddingCases {
  using Cases = EmbeddingCases;
  static constexpr std::string_view suite = "embedding";

  template <class S>
  static constexpr bool is_component = ShardedEmbedding<S>;

  template <class S>
  static std::vector<std::string> operations() {
    return HasCrossEntropy<S> ? operation_names() : std::vector<std::string>{"lookup"};
  }

  template <class S>
  static std::vector<OptionalMember> optional_members() {
    return {{"resize", Resizes<S>, "resize(std::int64_t rows)"},
            {"cross_entropy", HasCrossEntropy<S>,
             "stridecheck::CrossEntropy cross_entropy(const at::Tensor& hidden, const at::Tensor& labels, double "
             "smoothing)"}};
  }

  template <class S>
  static Json declared() {
    return {{"resizes", Resizes<S>}};
  }

  template <ShardedEmbedding S>
  static Observation run(Rank& rank, const Case& drawn) {
    const auto guarded =
        GuardedTensor::poisoned(id_layout_of(drawn), drawn.int32_ids ? Dtype::int32 : Dtype::int64, {}, rank.device());
    const at::Tensor ids = guarded.tensor().copy_(ids_of(drawn));
    const auto on_device = [&](const at::Tensor& tensor) { return tensor.to(rank.device(), scalar_type(drawn.dtype)); };
    S embedding(rank, on_device(torch_tensor(embedding_table(drawn))), drawn.options);
    if constexpr (Resizes<S>) {
      if (drawn.resized_rows) embedding.resize(*drawn.resized_rows);
    }
    Observation observation;
    if (!drawn.cross_entropy) {
      observation.tensors["output"] = embedding.lookup(ids);
      observation.tensors["table gradient"] =
          at::Tensor(embedding.gradient(ids, on_device(torch_tensor(rows_for_ids(drawn))))).to_dense();
    } else if constexpr (HasCrossEntropy<S>) {
      const CrossEntropy result =
          embedding.cross_entropy(on_device(torch_tensor(rows_for_ids(drawn))), ids, drawn.smoothing);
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
    reject_stray_ids(drawn);
    const AutogradScope scope;
    const at::Tensor table =
        at::constant_pad_nd(torch_tensor(embedding_table(drawn)), {0, 0, 0, drawn.final_rows() - drawn.rows})
            .to(setup.device)
            .requires_grad_();
    const at::Tensor ids = ids_of(drawn).to(setup.device);
    const at::Tensor rows = torch_tensor(rows_for_ids(drawn)).to(setup.device);
    return std::vector(static_cast<std::size_t>(setup.world), drawn.cross_entropy
                                                                  ? expect_loss(drawn, table, ids, rows)
                                                                  : expect_lookup(drawn, table, ids, rows));
  }

 private:
  static at::Tensor ids_of(const Case& drawn) {
    return at::tensor(drawn.ids, at::kLong).view(id_layout_of(drawn).shape);
  }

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
    Expectation expected{
        {"cross entropy", {loss.detach()}}, {"hidden gradient", {hidden.grad()}}, {"table gradient", {table.grad()}}};
    for (const auto& [result, bound] : embedding_bounds(drawn))
      expected.at(result).bound = at::full_like(expected.at(result).value, bound);
    return expected;
  }
};

}  // namespace detail
}  // namespace stridecheck
