#pragma once

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <optional>
#include <stridecheck/support/descriptor.hpp>
#include <stridecheck/support/error.hpp>
#include <string>
#include <string_view>
#include <utility>

namespace stridecheck::detail {

enum class Message : std::uint32_t {
  // From the driver.
  start_group,
  stop_group,
  run_case,
  probe,
  // From a rank, and then from the driver to every rank of its group.
  store_write,
  // From a rank, or from its agent on its behalf.
  ready,
  result,
  error,
  dying,
  exited,
  output,
  progress,
  // From the driver to an agent, which sends it back.
  ping,
};

struct Frame {
  Message kind = Message::probe;
  std::uint32_t group = 0;
  std::uint32_t rank = 0;
  std::string payload{};
};

struct FrameHeader {
  Message kind;
  std::uint32_t group;
  std::uint32_t rank;
  std::uint32_t size;
};

enum class Waiting : std::uint8_t { allowed, forbidden };

/// Frames over one end of a stream socket.
class Channel {
 public:
  static constexpr std::size_t max_payload = (std::size_t{1} << 31) - 1;

  Channel() = default;
  explicit Channel(Descriptor socket) : socket_(std::move(socket)) {}

  static std::pair<Descriptor, Descriptor> socket_pair() {
    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
      throw Error("cannot make a socket pair: " + system_message() + "; raise the open-file limit (ulimit -n)");
    }
    return {Descriptor(ends[0]), Descriptor(ends[1])};
  }

  [[nodiscard]] int descriptor() const { return socket_.get(); }
  [[nodiscard]] bool has_unsent() const { return sent_ < outgoing_.size(); }

  /// With waiting forbidden, what the socket does not take stays queued for `flush`.
  void send(const Frame& frame, Waiting waiting = Waiting::allowed) {
    if (frame.payload.size() > max_payload) throw Error("a rank's message is over 2 GiB; use smaller tensors");
    const FrameHeader header{frame.kind, frame.group, frame.rank, static_cast<std::uint32_t>(frame.payload.size())};
    outgoing_.append(reinterpret_cast<const char*>(&header), sizeof header).append(frame.payload);
    flush(waiting);
  }

  /// Bytes for a closed peer are dropped; the reading side is where its end is noticed.
  void flush(Waiting waiting) {
    while (has_unsent()) {
      const ssize_t count =
          ::send(descriptor(), &outgoing_[sent_], outgoing_.size() - sent_, flags(waiting) | MSG_NOSIGNAL);
      if (count < 0 && errno == EAGAIN) return;
      if (count < 0 && errno != EINTR) break;
      if (count > 0) sent_ += static_cast<std::size_t>(count);
    }
    outgoing_.clear();
    sent_ = 0;
  }

  /// Reads what has arrived. False once the peer has closed its end and all is read.
  bool fill(Waiting waiting) {
    incoming_.erase(0, std::exchange(taken_, 0));
    block_.resize(block_size);
    for (;; waiting = Waiting::forbidden) {
      const ssize_t count = ::recv(descriptor(), block_.data(), block_.size(), flags(waiting));
      if (count <= 0) return count < 0 && (errno == EAGAIN || errno == EINTR);
      incoming_.append(block_.data(), static_cast<std::size_t>(count));
      if (static_cast<std::size_t>(count) < block_.size()) return true;
    }
  }

  /// The next whole frame among the bytes already read.
  std::optional<Frame> next() {
    const std::string_view unread = std::string_view(incoming_).substr(taken_);
    FrameHeader header{};
    if (unread.size() < sizeof header) return std::nullopt;
    std::memcpy(&header, unread.data(), sizeof header);
    if (header.kind > Message::ping || header.size > max_payload) {
      taken_ = incoming_.size();
      throw Error("a rank's channel is garbled");
    }
    if (unread.size() - sizeof header < header.size) return std::nullopt;
    taken_ += sizeof header + header.size;
    return Frame{header.kind, header.group, header.rank, std::string(unread.substr(sizeof header, header.size))};
  }

  /// Waits for the next frame. Empty once the peer has closed its end.
  std::optional<Frame> receive() {
    for (;;) {
      if (auto frame = next()) return frame;
      if (!fill(Waiting::allowed)) return next();
    }
  }

 private:
  static constexpr std::size_t block_size = std::size_t{1} << 16;

  static int flags(Waiting waiting) { return waiting == Waiting::allowed ? 0 : static_cast<int>(MSG_DONTWAIT); }

  Descriptor socket_;
  std::string block_;
  std::string incoming_;
  std::size_t taken_ = 0;
  std::string outgoing_;
  std::size_t sent_ = 0;
};

}  // namespace stridecheck::detail
