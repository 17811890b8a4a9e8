#pragma once

// TCP between the hosts of a job. Addresses are numeric text.

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <memory>
#include <stridecheck/support/descriptor.hpp>
#include <stridecheck/support/error.hpp>
#include <stridecheck/support/text.hpp>
#include <string>

namespace stridecheck::detail {

struct Endpoint {
  std::string address;
  int port = 0;
};

inline Endpoint endpoint_of(const sockaddr* socket_address) {
  std::array<char, NI_MAXHOST> address{};
  std::array<char, NI_MAXSERV> port{};
  const socklen_t size = socket_address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  const bool is_ip = ::getnameinfo(socket_address, size, address.data(), NI_MAXHOST, port.data(), NI_MAXSERV,
                                   NI_NUMERICHOST | NI_NUMERICSERV) == 0;
  return is_ip ? Endpoint{address.data(), std::stoi(port.data())} : Endpoint{};
}

inline Endpoint own_end(const Descriptor& socket) {
  sockaddr_storage own{};
  socklen_t size = sizeof own;
  ::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&own), &size);
  return endpoint_of(reinterpret_cast<const sockaddr*>(&own));
}

/// The first socket for one of the endpoint's addresses on which `prepare(socket, address)` succeeds.
template <class Prepare>
Descriptor open_socket(const char* purpose, const Endpoint& endpoint, int type, Prepare prepare) {
  addrinfo wanted{};
  wanted.ai_socktype = type;
  addrinfo* found = nullptr;
  const int failure = ::getaddrinfo(endpoint.address.c_str(), std::to_string(endpoint.port).c_str(), &wanted, &found);
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, ::freeaddrinfo);
  std::string cause = failure != 0 ? ::gai_strerror(failure) : "";
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    Descriptor socket(::socket(each->ai_family, type | SOCK_CLOEXEC, 0));
    if (socket.is_open() && prepare(socket.get(), *each)) return socket;
    cause = system_message(errno == EINPROGRESS ? ETIMEDOUT : errno);
  }
  throw Error(cat("cannot ", purpose, ' ', printable(endpoint.address), ": ", cause,
                  "; check MASTER_ADDR, and that the hosts can reach each other on every port"));
}

/// The address from which this host would reach `endpoint`. Nothing is sent.
inline std::string address_toward(const Endpoint& endpoint) {
  const auto aim = [](int socket, const addrinfo& to) { return ::connect(socket, to.ai_addr, to.ai_addrlen) == 0; };
  return own_end(open_socket("find a route to", endpoint, SOCK_DGRAM, aim)).address;
}

inline std::string interface_with(const std::string& address) {
  ifaddrs* all = nullptr;
  ::getifaddrs(&all);
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(all, ::freeifaddrs);
  for (const ifaddrs* each = all; each != nullptr; each = each->ifa_next) {
    if (each->ifa_addr != nullptr && endpoint_of(each->ifa_addr).address == address) return each->ifa_name;
  }
  return "lo";
}

/// Frames leave at once, and a peer that is gone without a word ends the connection after a minute.
inline void tune_connection(int socket) {
  const auto set = [socket](int level, int option, int value) {
    ::setsockopt(socket, level, option, &value, sizeof value);
  };
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, 10);
  set(IPPROTO_TCP, TCP_KEEPINTVL, 5);
  set(IPPROTO_TCP, TCP_KEEPCNT, 10);
}

inline Descriptor listen_at(const std::string& address) {
  return open_socket("listen at", {address}, SOCK_STREAM, [](int socket, const addrinfo& at) {
    return ::bind(socket, at.ai_addr, at.ai_addrlen) == 0 && ::listen(socket, SOMAXCONN) == 0;
  });
}

inline Descriptor connect_to(const Endpoint& endpoint, double seconds) {
  return open_socket("connect to", endpoint, SOCK_STREAM, [seconds](int socket, const addrinfo& to) {
    const timeval limit{static_cast<time_t>(seconds), 0};
    ::setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    tune_connection(socket);
    return ::connect(socket, to.ai_addr, to.ai_addrlen) == 0;
  });
}

}  // namespace stridecheck::detail
