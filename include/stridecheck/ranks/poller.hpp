#pragma once

#include <sys/epoll.h>

#include <array>
#include <cstdint>
#include <stridecheck/support/descriptor.hpp>
#include <vector>

namespace stridecheck::detail {

/// epoll rather than poll, because it lists descriptors in the order in which they became ready.
class Poller {
 public:
  void add(int descriptor) { control(EPOLL_CTL_ADD, descriptor, EPOLLIN); }
  void remove(int descriptor) { control(EPOLL_CTL_DEL, descriptor, 0); }

  void watch_writes(int descriptor, bool wanted) {
    control(EPOLL_CTL_MOD, descriptor, wanted ? EPOLLIN | EPOLLOUT : EPOLLIN);
  }

  std::vector<int> wait() {
    std::array<epoll_event, 64> events{};
    const int count = ::epoll_wait(epoll_.get(), events.data(), static_cast<int>(events.size()), -1);
    std::vector<int> ready;
    for (int i = 0; i < count; ++i) ready.push_back(+events[static_cast<std::size_t>(i)].data.fd);
    return ready;
  }

  /// For a forked child, which must let go without changing what its parent watches.
  void abandon() { epoll_.close(); }

 private:
  void control(int operation, int descriptor, std::uint32_t events) {
    epoll_event event{events, {.fd = descriptor}};
    ::epoll_ctl(epoll_.get(), operation, descriptor, &event);
  }

  Descriptor epoll_{::epoll_create1(EPOLL_CLOEXEC)};
};

}  // namespace stridecheck::detail
