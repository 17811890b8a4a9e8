#pragma once

// Checks a sharded function of your own against the same function on one device. docs/operators.md has examples.

#include <memory>
#include <stridecheck/check.hpp>
#include <stridecheck/probe.hpp>
#include <stridecheck/suites/operators/callables.hpp>
#include <stridecheck/suites/operators/function_oracle.hpp>
#include <stridecheck/tensor/mesh_rank.hpp>
#include <stridecheck/tensor/subject.hpp>
#include <string>
#include <type_traits>
#include <vector>

#ifndef STRIDECHECK_COMPILED
#include <stridecheck/tensor/entry_points.hpp>
#endif

namespace stridecheck {

namespace detail {

template <class Sharded>
class FunctionRankSide final : public RankSide {
 public:
  explicit FunctionRankSide(Rank& everyone) : everyone_(everyone) {}

  static std::unique_ptr<RankSide> make(Rank& everyone) { return std::make_unique<FunctionRankSide>(everyone); }

  Observation run(const Json& request) override {
    MeshShape shape;
    for (const Json& axis : request["plan"]["mesh"]) shape[read_value<Axis>({axis[0], "axis"})] = axis[1];
    MeshRank rank(everyone_, mesh_of(shape));
    const auto sharded = callable_at<Sharded>(request["distance"]);
    return FunctionRun(request, everyone_.index(), everyone_.device()).run([&](const Tensors& pieces) {
      return call_with_tensors(sharded, pieces, rank);
    });
  }

 private:
  Rank& everyone_;
};

template <class OneDevice>
AskReference reference_of(OneDevice one_device, Device device) {
  return [one_device, device](const Json& request) {
    try {
      FunctionRun run(request, FunctionRun::on_one_device, reference_device(device));
      return host_view(run.run([&](const Tensors& wholes) { return call_with_tensors(one_device, wholes); }));
    } catch (const std::exception& error) {
      std::vector<std::string> shapes;
      for (const Json& input : request["plan"]["inputs"])
        shapes.push_back(input["name"].get<std::string>() + " " + compact_text(input["whole"]["shape"]));
      throw Error(cat("the function for one device failed on ", join(shapes), ": ", first_line(error.what()),
                      ". Mend it, or the signature's dims"));
    }
  };
}

}  // namespace detail

/// The sharded function as a check, for `run_check`.
template <class Sharded, class OneDevice>
Check make_sharded_check(Sharded sharded, OneDevice one_device, const ShardedSignature& signature) {
  static_assert(std::is_pointer_v<Sharded> || (std::is_empty_v<Sharded> && std::is_default_constructible_v<Sharded>),
                "the sharded function runs in other processes, so it must be a function or a lambda without captures");
  constexpr std::size_t count = detail::tensor_count<Sharded, MeshRank&>;
  static_assert(count > 0, "the sharded function must take a stridecheck::MeshRank&, and then a tensor for each input");
  static_assert(count == detail::tensor_count<OneDevice>, "the function for one device must take the same tensors");
  if (count != signature.inputs.size())
    throw Error(detail::cat(signature.name, " takes ", detail::counted(count, "tensor"), ", and its signature has ",
                            detail::counted(signature.inputs.size(), "input"), "; correct either"));
  const auto encode = [distance = detail::distance_from_landmark(sharded)](Json request) {
    request["distance"] = distance;
    std::string bytes;
    Json::to_cbor(request, bytes);
    return bytes;
  };
  Check made = detail::check_in_cpp<detail::NoSubject, detail::FunctionRankSide<Sharded>::make>("operators", nullptr);
  made.subject = signature.name;
  made.parts.properties = [one_device, signature, encode](Device device) {
    return std::vector{detail::function_property(signature, detail::reference_of(one_device, device), encode)};
  };
  return made;
}

/// Draws inputs, and compares the outputs and the gradients of the ranks with those of one device.
///
/// `sharded` takes a `MeshRank&` and this rank's piece of each input. `one_device` takes the whole inputs. Each returns
/// a tensor, or a vector or tuple of them. Throws `Error` for a wrong signature, wrong options or a bad file.
template <class Sharded, class OneDevice>
Result check_sharded(Sharded sharded, OneDevice one_device, const ShardedSignature& signature,
                     const Options& options = {}) {
  return run_check(make_sharded_check(sharded, one_device, signature), options);
}

}  // namespace stridecheck
