#pragma once

#include <unistd.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <stridecheck/ranks/binding.hpp>
#include <stridecheck/ranks/launcher.hpp>
#include <stridecheck/ranks/seating.hpp>
#include <stridecheck/ranks/worker.hpp>
#include <stridecheck/support/json.hpp>
#include <stridecheck/support/network.hpp>
#include <stridecheck/version.hpp>
#include <string>

namespace stridecheck::detail {

/// What a launched process tells the first one.
struct HostCard {
  Host host;
  std::string build;  ///< Ranks are found by their place in the binary, so all must have the same.
  Endpoint endpoint{};
  std::string secret{};   ///< Opens each connection to the endpoint.
  std::string binding{};  ///< Its `Binding`, as text.

  static HostCard of_this_process() {
    std::array<char, 256> name{};
    ::gethostname(name.data(), name.size() - 1);
    std::string boot;
    std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
    std::error_code ignored;
    const std::string network = std::filesystem::read_symlink("/proc/self/ns/net", ignored).string();
    Host host{name.data(), cat(name.data(), boot, network)};
    for (const Gpu& gpu : Registry::instance().find_gpus()) {
      host.gpus.push_back(gpu.uuid);
      host.gibibytes.push_back(gpu.gibibytes);
    }
    return {.host = host,
            .build = cat(version, ", ", std::filesystem::file_size("/proc/self/exe", ignored), " bytes"),
            .binding = binding_of(::getpid()).to_string()};
  }

  /// The user's choice of interface comes first.
  void is_reached_at(const std::string& address) {
    host.interface = variable("GLOO_SOCKET_IFNAME");
    if (host.interface.empty()) host.interface = interface_with(address);
  }
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Host, name, machine, interface, gpus, gibibytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Endpoint, address, port)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(HostCard, host, build, endpoint, secret, binding)

}  // namespace stridecheck::detail
