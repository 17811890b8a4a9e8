// A property of your own, run from your own main: a mean over rows that are spread unevenly over the ranks.

#include <iostream>
#include <stridecheck/property.hpp>
#include <stridecheck/safe.hpp>

namespace {

// The code under test. Averaging the ranks' own means would be the classic mistake.
at::Tensor global_mean(const at::Tensor& rows, const stridecheck::Group& group) {
  const at::Tensor sum_and_count = at::stack({rows.sum(), at::scalar_tensor(rows.numel(), rows.options())});
  stridecheck::SafeCollectives(group).all_reduce(sum_and_count);
  return sum_and_count[0] / sum_and_count[1];
}

struct Rows {
  std::vector<std::int64_t> counts;  // By rank.
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Rows, counts)

  // Small whole numbers add up exactly in any order, so no tolerance is needed.
  [[nodiscard]] at::Tensor of_rank(int rank, at::Device device) const {
    using namespace stridecheck;
    const Layout layout = Layout::contiguous({counts.at(static_cast<std::size_t>(rank))});
    return GuardedTensor::filled(layout, Dtype::float32, {Pattern::integers, 100}, {.rank = rank}, device).tensor();
  }
};

struct GlobalMean {
  using Case = Rows;
  static constexpr std::string_view name = "global-mean";

  static rc::Gen<Rows> generate(const stridecheck::DrawRequest& request) {
    const auto count = rc::gen::inRange<std::int64_t>(0, 50);
    return rc::gen::construct<Rows>(
        rc::gen::container<std::vector<std::int64_t>>(static_cast<std::size_t>(request.world), count));
  }

  static std::vector<Rows> shrink(const Rows& rows) {
    std::vector<Rows> smaller(rows.counts.size(), rows);
    for (std::size_t rank = 0; rank < smaller.size(); ++rank) smaller[rank].counts[rank] /= 2;
    return smaller;
  }

  static stridecheck::Observation run(stridecheck::Rank& rank, const Rows& rows) {
    return {{{"mean", global_mean(rows.of_rank(rank.index(), rank.device()), rank.group())}}};
  }

  static stridecheck::Expectation reference(const Rows& rows, const stridecheck::ReferenceSetup& setup) {
    std::vector<at::Tensor> parts(rows.counts.size());
    for (int rank = 0; at::Tensor& part : parts) part = rows.of_rank(rank++, setup.device);
    return {{"mean", {at::cat(parts).to(at::kDouble).mean().to(at::kFloat)}}};
  }
};

}  // namespace

int main() try {
  stridecheck::serve_ranks_if_asked();
  const stridecheck::Result result = stridecheck::check<GlobalMean>({.world = 3, .seed = 1, .cases = 100});
  std::cout << result;
  return result.passed() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
