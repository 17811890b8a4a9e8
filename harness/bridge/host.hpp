#pragma once

#include <memory>
#include <stridecheck/judge/observation.hpp>
#include <stridecheck/run/check.hpp>
#include <string>
#include <string_view>

#include "interpreter.hpp"

namespace stridecheck::program {

/// The two Python processes behind a subject. One has imported the subject and forks its ranks. The other runs the
/// reference, and never imports an engine. Every suite of the subject shares them.
class PythonHost {
 public:
  /// `options.executable` must be set. Throws if the subject cannot be imported.
  PythonHost(std::string subject, Device device, const PythonOptions& options);

  [[nodiscard]] const std::string& subject() const { return subject_; }
  [[nodiscard]] Device device() const { return device_; }

  /// What the worker says of the subject.
  [[nodiscard]] const Json& about() const { return about_; }

  /// Of the user's own model, or 0.
  [[nodiscard]] double parameter_count() const;

  [[nodiscard]] detail::ForeignRanks ranks() const;

  /// What the reference makes of the request. `attached` holds its tensors, if it has any.
  [[nodiscard]] detail::HostObservation ask_reference(const Json& request, std::string_view attached = {}) const;

  /// The first rank's notes, where two that have no engine answer the request together.
  [[nodiscard]] Json ask_two_reference_ranks(const Json& request) const;

  /// What the subject's ranks make of a request. It is empty unless they all answer.
  [[nodiscard]] detail::HostObservations ask_ranks(std::string request, int world) const;

 private:
  std::string subject_;
  Device device_;
  std::shared_ptr<detail::RankPool> reference_;
  std::shared_ptr<detail::RankPool> ranks_;
  Json about_;
};

using HostPtr = std::shared_ptr<const PythonHost>;

}  // namespace stridecheck::program
