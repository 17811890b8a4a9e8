#pragma once

#include <stridecheck/tensor/libtorch.hpp>

namespace stridecheck::detail {

/// Backward runs on the calling thread, so that the thread's settings, such as no TF32, hold for it too.
class AutogradScope {
 private:
  c10::AutogradState before_ = c10::AutogradState::get_tls_state();

 public:
  AutogradScope() {
    c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
    c10::AutogradState::get_tls_state().set_grad_mode(true);
  }
  AutogradScope(const AutogradScope&) = delete;
  AutogradScope& operator=(const AutogradScope&) = delete;
  ~AutogradScope() { c10::AutogradState::set_tls_state(before_); }
};

}  // namespace stridecheck::detail
