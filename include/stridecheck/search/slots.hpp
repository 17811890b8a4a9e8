#pragma once

#include <cstdint>
#include <set>
#include <stridecheck/support/baton.hpp>
#include <stridecheck/support/time_limit.hpp>

namespace stridecheck::detail {

/// Limits how many cases run at once. Jobs get slots in the order in which they have asked.
class Slots {
 public:
  explicit Slots(int count) : count_(count), free_(count) {}

  [[nodiscard]] int count() const { return count_; }

  /// Waits for so many slots, and holds them while it lives.
  class Held {
   public:
    Held(Slots& slots, int count) : slots_(slots), count_(count) { slots.take(count); }
    Held(const Held&) = delete;
    Held& operator=(const Held&) = delete;
    ~Held() {
      slots_.free_ += count_;
      Baton::announce();
    }

   private:
    Slots& slots_;
    int count_;
  };

 private:
  void take(int count) {
    const std::int64_t ticket = ++last_ticket_;
    waiting_.insert(ticket);
    try {
      while (*waiting_.begin() != ticket || free_ < count) {
        throw_if_told_to_stop();
        Baton::wait(0.1);
      }
    } catch (...) {
      waiting_.erase(ticket);
      throw;
    }
    waiting_.erase(ticket);
    free_ -= count;
    if (!waiting_.empty()) Baton::announce();
  }

  int count_;
  int free_;
  std::int64_t last_ticket_ = 0;
  std::set<std::int64_t> waiting_;
};

}  // namespace stridecheck::detail
