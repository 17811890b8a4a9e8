// A sharder that gives each rank a padded part of each parameter.

#include <stridecheck/catch2.hpp>
#include <stridecheck/safe.hpp>
#include <stridecheck/training.hpp>

namespace {

struct MySharder {
  explicit MySharder(stridecheck::Rank& place) : rank(place) {}

  [[nodiscard]] at::Tensor shard(const std::vector<at::Tensor>& parameters, std::int64_t /*alignment*/) const {
    std::vector<at::Tensor> parts;
    for (const at::Tensor& parameter : parameters) {
      const at::Tensor padded = at::zeros({rank.world(), part_size(parameter.numel())}, parameter.options());
      padded.flatten().narrow(0, 0, parameter.numel()).copy_(parameter.flatten());
      parts.push_back(padded[rank.index()]);
    }
    return at::cat(parts);
  }

  // Each parameter gets an allocation of its own, which is aligned.
  [[nodiscard]] std::vector<at::Tensor> gather(const at::Tensor& shard, const std::vector<stridecheck::Shape>& shapes,
                                               std::int64_t /*alignment*/) const {
    std::vector<at::Tensor> parameters;
    std::int64_t offset = 0;
    for (const stridecheck::Shape& shape : shapes) {
      const std::int64_t count = stridecheck::element_count(shape);
      const at::Tensor padded = at::empty({rank.world() * part_size(count)}, shard.options());
      stridecheck::SafeCollectives(rank.group())
          .all_gather_into_tensor(padded, shard.narrow(0, offset, part_size(count)));
      parameters.push_back(padded.narrow(0, 0, count).view(shape));
      offset += part_size(count);
    }
    return parameters;
  }

  [[nodiscard]] std::int64_t part_size(std::int64_t count) const { return (count + rank.world() - 1) / rank.world(); }

  stridecheck::Rank& rank;
};

}  // namespace

TEST_CASE("my sharder gives back every parameter") {
  REQUIRE_THAT(stridecheck::check_sharding<MySharder>({.seed = 1, .cases = 60}), stridecheck::Passes());
}
