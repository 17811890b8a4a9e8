#pragma once

#include <poll.h>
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
/// descriptor 3, and answers with the id of an orphaned process, which the agent adopts.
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

  /// Waits for as long as the program takes to load, unless `driver` closes first.
  pid_t fork_rank(const Json& seat, const RankEnds& ends, int driver) {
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

    std::array<pollfd, 2> waited{{{socket_.get(), POLLIN, 0}, {driver, POLLRDHUP, 0}}};
    while (::poll(waited.data(), waited.size(), -1) < 0) {
    }
    std::array<char, 16> digits{};
    const ssize_t count = ::recv(socket_.get(), digits.data(), digits.size(), MSG_DONTWAIT);
    if (count <= 0) throw Error(program_ + " ended before it made a rank; look for its message above");
    return std::stoi(std::string(digits.data(), static_cast<std::size_t>(count)));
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
};

}  // namespace stridecheck::detail
