#pragma once

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <stridecheck/support/descriptor.hpp>
#include <string>
#include <string_view>
#include <utility>

namespace stridecheck::detail {

/// Keeps the end of a text, so that a chatty subject costs bounded memory.
inline void append_to_tail(std::string& tail, std::string_view text) {
  constexpr std::size_t most = 4096;
  tail.append(text);
  // c10's stack traces run to several thousand characters, and would push out the message above them.
  for (auto at = tail.find("\nframe #"); at != std::string::npos; at = tail.find("\nframe #", at)) {
    const auto end = tail.find('\n', at + 1);
    if (end == std::string::npos) break;
    tail.erase(at, end - at);
  }
  // Python prints a crash's innermost frame first, so the start of that stack is kept and its end is dropped.
  const auto stack = tail.rfind("Fatal Python error");
  if (stack != std::string::npos) tail.resize(std::min(tail.size(), stack + most / 2));
  if (tail.size() > most) tail.erase(0, tail.size() - most);
}

/// Collects what a rank writes to its standard output and error.
class OutputTail {
 public:
  OutputTail() = default;
  explicit OutputTail(Descriptor socket) : socket_(std::move(socket)) {}

  [[nodiscard]] int descriptor() const { return socket_.get(); }

  /// False once every writer has gone. Bounded, so that a rank that never stops writing cannot hold the agent.
  bool drain() {
    std::array<char, 16384> block;  // NOLINT(cppcoreguidelines-pro-type-member-init): runs for every frame
    for (int blocks = 0; blocks < 64; ++blocks) {
      const ssize_t count = ::recv(descriptor(), block.data(), block.size(), MSG_DONTWAIT);
      if (count <= 0) return count < 0 && errno == EAGAIN;
      append_to_tail(text_, {block.data(), static_cast<std::size_t>(count)});
    }
    return true;
  }

  std::string take() {
    drain();
    return std::exchange(text_, {});
  }

 private:
  Descriptor socket_;
  std::string text_;
};

}  // namespace stridecheck::detail
