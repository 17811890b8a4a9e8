#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <stridecheck/ranks/channel.hpp>
#include <stridecheck/ranks/rank_process.hpp>
#include <stridecheck/support/spawn.hpp>
#include <string>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// Another program, such as Python, that forks ranks for the agent. It reads a seat and the rank's three sockets on
/// descriptor 3, and answers with a line that holds the id of an orphaned process, which the agent adopts.
class ForeignParent {
 public:
  explicit ForeignParent(std::vector<std::string> command) : program_(command.at(0)) {
    std::string folder = (std::filesystem::temp_directory_path() / "stridecheck-XXXXXX").string();
    if (::mkdtemp(folder.data()) == nullptr)
      throw Error(cat("cannot make ", folder, ": ", system_message(), "; set TMPDIR to a writable folder"));
    scratch_ = folder;
    auto [ours, theirs] = Channel::socket_pair();
    socket_ = std::move(ours);
    try {
      spawn({.command = std::move(command), .descriptors = {{3, theirs.get()}}, .variables = {"TMPDIR=" + folder}});
    } catch (const Error&) {
      remove_scratch();
      throw;
    }
  }

  [[nodiscard]] int descriptor() const { return socket_.get(); }
  [[nodiscard]] bool has_ended() const { return has_ended_; }
  [[nodiscard]] std::string why_no_rank() const {
    return program_ + " ended before it made a rank; look for its message above";
  }

  /// This does not wait, because the program may take seconds to load, and other ranks must be served meanwhile.
  void ask_for_rank(const Json& seat, const RankEnds& ends) {
    std::string text = seat.dump();
    const std::array descriptors{ends.cases.get(), ends.control.get(), ends.output.get()};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof descriptors)> attached{};
    iovec data{text.data(), text.size()};
    const msghdr message{nullptr, 0, &data, 1, attached.data(), attached.size(), 0};
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_len = CMSG_LEN(sizeof descriptors);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(header), descriptors.data(), sizeof descriptors);
    ::sendmsg(socket_.get(), &message, MSG_NOSIGNAL);
  }

  /// The ranks that it has made since the last call, in the order in which they were asked for.
  std::vector<pid_t> new_ranks() {
    std::array<char, 256> block{};
    ssize_t count = 0;
    while ((count = ::recv(socket_.get(), block.data(), block.size(), MSG_DONTWAIT)) > 0)
      unread_.append(block.data(), static_cast<std::size_t>(count));
    if (count == 0 || (errno != EAGAIN && errno != EINTR)) has_ended_ = true;
    std::vector<pid_t> ranks;
    for (auto end = unread_.find('\n'); end != std::string::npos; end = unread_.find('\n')) {
      ranks.push_back(std::stoi(unread_));
      unread_.erase(0, end + 1);
    }
    return ranks;
  }

  /// Its temporary files and its ranks'. Call once they have all ended.
  void remove_scratch() const {
    std::error_code ignored;
    std::filesystem::remove_all(scratch_, ignored);
  }

 private:
  std::string program_;
  std::filesystem::path scratch_;
  Descriptor socket_;
  std::string unread_;
  bool has_ended_ = false;
};

}  // namespace stridecheck::detail
