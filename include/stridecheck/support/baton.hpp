#pragma once

// Lets several jobs share one search without a lock in each of its parts.
//
// Invariants:
// - Each job is a thread, and runs only while it holds the baton.
// - A job lets go of the baton only to wait, as for a rank. So between two waits nothing changes under it.
// - A program with one job starts no thread, and never takes the baton.

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace stridecheck::detail {

/// Thrown out of a job's wait once another job has failed.
struct Cancelled {};

class Baton {
 public:
  /// While it lives, other jobs may run.
  class Released {
   public:
    Released() {
      if (was_held_) drop();
    }
    Released(const Released&) = delete;
    Released& operator=(const Released&) = delete;
    ~Released() {
      if (was_held_) take();
    }

   private:
    bool was_held_ = is_held_;
  };

  /// Waits until another job has announced a change, or for so many seconds.
  static void wait(double seconds) {
    const std::chrono::duration<double> longest(seconds);
    if (!is_held_) return std::this_thread::sleep_for(longest);
    std::unique_lock lock(mutex_, std::adopt_lock);
    changed_.wait_for(lock, longest);
    lock.release();
  }

  static void announce() { changed_.notify_all(); }

  [[nodiscard]] static bool is_cancelled() { return is_held_ && is_cancelled_; }

  /// Calls `job` with each number below `count`, all at once, and then throws the first exception that one has thrown.
  /// That cancels the others, unless the caller is a job itself, which may yet recover from it.
  static void run_together(std::size_t count, const std::function<void(std::size_t)>& job) {
    if (count == 1) return job(0);
    const bool is_outermost = !is_held_;
    std::exception_ptr first_failure;
    const auto run = [&](std::size_t number) {
      take();
      try {
        job(number);
      } catch (...) {
        if (!first_failure) first_failure = std::current_exception();
        if (is_outermost) is_cancelled_ = true;
      }
      announce();
      drop();
    };
    {
      const Released released;
      std::vector<std::jthread> threads;
      threads.reserve(count);
      for (std::size_t number = 0; number < count; ++number) threads.emplace_back(run, number);
    }
    if (is_outermost) is_cancelled_ = false;
    if (first_failure) std::rethrow_exception(first_failure);
  }

 private:
  static void take() {
    mutex_.lock();
    is_held_ = true;
  }

  static void drop() {
    is_held_ = false;
    mutex_.unlock();
  }

  static inline std::mutex mutex_;
  static inline std::condition_variable changed_;
  static inline thread_local bool is_held_ = false;
  static inline bool is_cancelled_ = false;
};

}  // namespace stridecheck::detail
