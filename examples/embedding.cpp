// An embedding whose ranks take the rows in turn.

#include <stridecheck/catch2.hpp>
#include <stridecheck/safe.hpp>
#include <stridecheck/training.hpp>

namespace {

struct MyEmbedding {
  MyEmbedding(stridecheck::Rank& rank, const at::Tensor& table, const stridecheck::EmbeddingOptions& options)
      : comm(rank.group()),
        is_foreign((at::arange(table.size(0), table.device()) % rank.world() != rank.index()).unsqueeze(1)),
        own_rows(table.masked_fill(is_foreign, 0)),
        padding_idx(options.padding_idx.value_or(-1)) {}

  [[nodiscard]] at::Tensor lookup(const at::Tensor& ids) const {
    at::Tensor output = at::embedding(own_rows, ids);  // Rejects an id out of range, as it must.
    comm.all_reduce(output);
    return output;
  }

  [[nodiscard]] at::Tensor gradient(const at::Tensor& ids, const at::Tensor& output_gradient) const {
    at::Tensor whole = at::embedding_backward(output_gradient, ids, own_rows.size(0), padding_idx, false, false);
    comm.all_reduce(whole.masked_fill_(is_foreign, 0));
    return whole;
  }

  stridecheck::SafeCollectives comm;
  at::Tensor is_foreign;
  at::Tensor own_rows;
  std::int64_t padding_idx;
};

}  // namespace

TEST_CASE("my embedding equals one table") {
  REQUIRE_THAT(stridecheck::check_embedding<MyEmbedding>({.seed = 1, .cases = 60}), stridecheck::Passes());
}
