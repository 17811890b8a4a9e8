#pragma once

#include <stdexcept>

namespace stridecheck {

/// Wrong usage, a bad file, a broken environment or a failed reference. Never a finding.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Thrown by a reference for input that one device rejects. The subject must reject it too.
class InvalidInput : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail {

/// A stored case asks for something that this subject, or this release of it, does not have.
class BeyondSubject : public Error {
 public:
  using Error::Error;
};

}  // namespace detail
}  // namespace stridecheck
