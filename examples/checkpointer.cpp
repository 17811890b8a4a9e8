// A checkpointer that loads at any world size.

#include <stridecheck/catch2.hpp>
#include <stridecheck/training.hpp>

namespace {

struct MyCheckpointer {
  explicit MyCheckpointer(stridecheck::Rank& place) : rank(place) {}

  using Bytes = std::vector<std::uint8_t>;

  static std::string save(const std::vector<at::Tensor>& shards) {
    std::vector<Bytes> saved;
    for (const at::Tensor& shard : shards) {
      const at::Tensor packed = at::empty(shard.sizes(), shard.dtype()).copy_(shard);
      const auto* first = static_cast<const std::uint8_t*>(packed.const_data_ptr());
      saved.emplace_back(first, first + packed.nbytes());
    }
    return stridecheck::Json(saved).dump();
  }

  void load(const std::vector<std::string>& saved, std::vector<at::Tensor>& shards) const {
    for (std::size_t i = 0; i < shards.size(); ++i) {
      if (shards[i].numel() == 0) continue;
      Bytes bytes;
      for (const std::string& file : saved)
        std::ranges::copy(stridecheck::Json::parse(file)[i].get<Bytes>(), std::back_inserter(bytes));
      const at::Tensor rows = at::tensor(bytes).view(shards[i].scalar_type()).view({-1, shards[i][0].numel()});
      shards[i].copy_(rows.chunk(rank.world()).at(static_cast<std::size_t>(rank.index())).view(shards[i].sizes()));
    }
  }

  stridecheck::Rank& rank;
};

}  // namespace

TEST_CASE("my checkpointer reshards") {
  REQUIRE_THAT(stridecheck::check_checkpoint<MyCheckpointer>({.seed = 1, .cases = 60}), stridecheck::Passes());
}
