#pragma once

// What one side has noted in a traced run. docs/protocol.md gives the form in which it travels.

#include <cstddef>
#include <cstdint>
#include <map>
#include <stridecheck/judge/numbers.hpp>
#include <stridecheck/judge/observation.hpp>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// How many sums a sketch has.
inline constexpr std::int64_t sketch_length = 32;

/// A few numbers that stand for a tensor.
struct Digest {
  /// Each is the sum of some of the elements, with fixed random signs. So the sketch of a difference is the difference
  /// of the sketches, and is about as long as the difference itself.
  Numbers sketch{};
  // These two do not depend on the order of the elements, so those of a tensor's pieces add up.
  double magnitudes = 0;
  double squares = 0;
};

/// One call of a module or a probe.
struct TracedCall {
  int step = 0;
  int share = 0;  ///< Only the reference knows it, and the next member.
  int pass = 0;   ///< Which of the share's micro-batches it belongs to.
  std::string name{};
  std::string parent{};  ///< The module that has called it or holds the parameter, or no text.
  std::string called_at{};
  std::string defined_at{};  ///< It is empty for one of PyTorch's own modules.
};

struct TracedTensor {
  std::size_t call = 0;
  /// "input", "parameter", "output", "output gradient", "input gradient" or "parameter gradient".
  std::string role{};
  std::string path{};  ///< Which of the call's tensors in that role it is. For a parameter it is its name.
  Shape shape{};
  double roundoff = 0;  ///< Of its dtype.
  Digest digest{};

  [[nodiscard]] bool is_gradient() const { return role.ends_with("gradient"); }
};

class Trace {
 public:
  /// It is empty if the observation has no trace.
  explicit Trace(const HostObservation& seen) {
    if (!seen.notes.contains("trace")) return;
    const Json& notes = seen.notes["trace"];
    for (const Json& call : notes.at("calls")) add_call(call);
    const HostTensor digests = seen.tensors.at("trace digests");
    for (const Json& tensor : notes.at("tensors")) {
      const std::int64_t row = std::ssize(tensors_);
      add_tensor(tensor, digests.part(row * (sketch_length + 2), {sketch_length + 2}).numbers());
    }
  }

  [[nodiscard]] const std::vector<TracedCall>& calls() const { return calls_; }

  /// They are in the order in which they were computed. A parameter's gradient follows all the passes of its step.
  [[nodiscard]] const std::vector<TracedTensor>& tensors() const { return tensors_; }

  /// The positions of a module's calls, in order.
  [[nodiscard]] std::vector<std::size_t> calls_of(int step, int share, const std::string& name) const {
    const auto found = calls_by_name_.find({step, share, name});
    return found == calls_by_name_.end() ? std::vector<std::size_t>() : found->second;
  }

  /// This call's tensor that has the role and path of `like`, or null.
  [[nodiscard]] const TracedTensor* find(std::size_t call, const TracedTensor& like) const {
    const auto found = tensors_by_place_.find({call, like.role, like.path});
    return found == tensors_by_place_.end() ? nullptr : &tensors_[found->second];
  }

 private:
  void add_call(const Json& json) {
    const TracedCall& call =
        calls_.emplace_back(TracedCall{json.at("step"), json.at("share"), json.at("pass"), json.at("name"),
                                       json.at("parent"), json.at("called_at"), json.at("defined_at")});
    calls_by_name_[{call.step, call.share, call.name}].push_back(calls_.size() - 1);
  }

  void add_tensor(const Json& json, const Numbers& row) {
    Digest digest{{row.begin(), row.begin() + sketch_length}, row[sketch_length], row[sketch_length + 1]};
    const TracedTensor& tensor = tensors_.emplace_back(TracedTensor{
        json.at("call"), json.at("role"), json.at("path"), json.at("shape"), json.at("roundoff"), std::move(digest)});
    tensors_by_place_[{tensor.call, tensor.role, tensor.path}] = tensors_.size() - 1;
  }

  std::vector<TracedCall> calls_;
  std::vector<TracedTensor> tensors_;
  std::map<std::tuple<int, int, std::string>, std::vector<std::size_t>> calls_by_name_;
  std::map<std::tuple<std::size_t, std::string, std::string>, std::size_t> tensors_by_place_;
};

}  // namespace stridecheck::detail
