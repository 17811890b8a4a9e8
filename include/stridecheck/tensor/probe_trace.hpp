#pragma once

// Notes the digests of the tensors that pass a probe, while a failing case runs again.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <source_location>
#include <stridecheck/judge/trace.hpp>
#include <stridecheck/tensor/observation.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace stridecheck::detail {

/// A number from -1 and 1 for each index. Each stream has other ones.
inline Numbers fixed_signs(std::int64_t count, std::uint32_t stream) {
  const WordStream words({.seed = stream}, /*for_guards=*/false);
  Numbers signs(static_cast<std::size_t>(count));
  for (std::size_t index = 0; index < signs.size(); ++index) signs[index] = (words(index) & 1U) != 0 ? -1 : 1;
  return signs;
}

/// While it lives, probes report to it.
class ProbeTrace {
 public:
  /// With null for the settings it does nothing.
  explicit ProbeTrace(const Json& settings) {
    if (!settings.is_null()) current() = std::make_shared<Notes>(settings);
  }
  ProbeTrace(const ProbeTrace&) = delete;
  ProbeTrace& operator=(const ProbeTrace&) = delete;
  ~ProbeTrace() { current().reset(); }

  static at::Tensor pass(std::string_view name, const at::Tensor& tensor, const std::source_location& source) {
    const std::shared_ptr<Notes> notes = current();
    if (!notes || !tensor.defined()) return tensor;
    const std::size_t call = notes->add_call(name, source);
    notes->add_tensor(call, "output", tensor);
    at::Tensor result = notes->with_noise(tensor);
    if (result.requires_grad()) {
      result.register_hook([notes, call](const at::Tensor& gradient) {
        if (gradient.defined()) notes->add_tensor(call, "input gradient", gradient);
      });
    }
    return result;
  }

  /// What the probes have noted, in place of `plain` if there is a trace.
  [[nodiscard]] static Observation or_else(Observation plain) {
    if (current()) return current()->observation();
    return plain;
  }

 private:
  class Notes {
   public:
    explicit Notes(const Json& settings) : settings_(settings) {}

    std::size_t add_call(std::string_view name, const std::source_location& source) {
      const std::string line = cat(std::filesystem::path(source.file_name()).filename().string(), ':', source.line());
      calls_.push_back({{"step", 0},
                        {"share", 0},
                        {"pass", 0},
                        {"name", name},
                        {"parent", ""},
                        {"called_at", line},
                        {"defined_at", ""}});
      return calls_.size() - 1;
    }

    void add_tensor(std::size_t call, const char* role, const at::Tensor& tensor) {
      const HostTensor values = host_view(tensor.detach()).real_view();
      Json place{{"call", call}, {"role", role}, {"path", ""}};
      if (settings_.value("wanted", Json()) == place) wanted_ = torch_tensor(values);
      place.update({{"shape", values.shape()}, {"roundoff", roundoff_of(values.dtype())}});
      tensors_.push_back(place);
      add_digest(values.numbers());
    }

    [[nodiscard]] at::Tensor with_noise(const at::Tensor& tensor) const {
      if (!settings_.contains("noise") || !tensor.is_floating_point()) return tensor;
      const auto stream = static_cast<std::uint32_t>(settings_["noise"].get<std::size_t>() * 1000 + calls_.size());
      const at::Tensor signs =
          torch_tensor(HostTensor::of_numbers(tensor.sizes().vec(), fixed_signs(tensor.numel(), stream)));
      const double rounding = std::max(roundoff_of(dtype_of(tensor)), 0x1p-18);
      return (tensor * (signs * rounding + 1).to(tensor.device())).to(tensor.scalar_type());
    }

    [[nodiscard]] Observation observation() const {
      const Shape shape{std::ssize(digests_) / (sketch_length + 2), sketch_length + 2};
      return {{{"trace digests", torch_tensor(HostTensor::of_numbers(shape, digests_))}, {"trace tensor", wanted_}},
              {{"trace", {{"calls", calls_}, {"tensors", tensors_}}}}};
    }

   private:
    static double roundoff_of(Dtype dtype) { return is_floating(dtype) ? unit_roundoff(dtype) : 0; }

    void add_digest(const Numbers& numbers) {
      const Numbers signs = fixed_signs(std::ssize(numbers), 0);
      Numbers digest(sketch_length + 2);
      for (std::size_t index = 0; index < numbers.size(); ++index) {
        digest[index % sketch_length] += numbers[index] * signs[index];
        digest[sketch_length] += std::abs(numbers[index]);
        digest[sketch_length + 1] += numbers[index] * numbers[index];
      }
      digests_.insert(digests_.end(), digest.begin(), digest.end());
    }

    Json settings_;
    Json calls_ = Json::array();
    Json tensors_ = Json::array();
    Numbers digests_;
    at::Tensor wanted_;
  };

  static std::shared_ptr<Notes>& current() {
    static std::shared_ptr<Notes> notes;
    return notes;
  }
};

}  // namespace stridecheck::detail
