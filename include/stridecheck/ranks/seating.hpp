#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <map>
#include <set>
#include <stridecheck/support/device.hpp>
#include <stridecheck/support/error.hpp>
#include <stridecheck/support/text.hpp>
#include <string>
#include <tuple>
#include <vector>

namespace stridecheck::detail {

/// Where an agent can run. A machine has several if its launched processes each see other GPUs.
struct Host {
  std::string name{};
  std::string machine{};            ///< The same for hosts that share a loopback interface.
  std::string interface{};          ///< On which other machines reach it.
  std::vector<std::string> gpus{};  ///< By CUDA ordinal, a name that no other GPU has.
  std::vector<int> gibibytes{};     ///< By CUDA ordinal, the size of the GPU's memory.
};

inline Host lone_host(int gpus) {
  Host host;
  for (int gpu = 0; gpu < gpus; ++gpu) host.gpus.push_back(std::to_string(gpu));
  return host;
}

struct Seat {
  std::size_t host = 0;
  int gpu = -1;  ///< The CUDA ordinal, or -1 on the CPU.
  std::map<std::string, std::string> environment{};
};

struct Seating {
  std::vector<Seat> seats;
  std::string description;
};

inline void require_gpus(int visible, int required) {
  if (visible >= required) return;
  throw Error(cat("this run needs ", counted(required, "GPU"), " and ", visible,
                  " can be used here; `stridecheck doctor` says why. Run it on a larger machine, or ask for less"));
}

/// Each rank takes the least used GPU, on the least used machine. So even two ranks cross the network.
inline std::vector<Seat> choose_seats(int world, Device device, const std::vector<Host>& hosts) {
  std::vector<Seat> offers;
  for (std::size_t host = 0; host < hosts.size(); ++host) {
    if (device == Device::cpu) offers.push_back({host});
    if (device == Device::cuda && hosts[host].gpus.empty() && hosts.size() > 1)
      throw Error(cat("the host ", hosts[host].name, " has no GPU; leave it out, or run on the CPU"));
    for (int gpu = 0; device == Device::cuda && gpu < std::ssize(hosts[host].gpus); ++gpu)
      offers.push_back({host, gpu});
  }
  if (offers.empty()) require_gpus(0, 1);
  std::map<std::string, int> by_gpu;
  std::map<std::string, int> by_machine;
  const auto load = [&](const Seat& seat) {
    const Host& host = hosts[seat.host];
    return std::tie(by_gpu[seat.gpu < 0 ? "" : host.gpus[static_cast<std::size_t>(seat.gpu)]],
                    by_machine[host.machine]);
  };
  std::vector<Seat> seats;
  while (std::ssize(seats) < world) {
    seats.push_back(*std::ranges::min_element(offers, {}, load));
    const auto [on_gpu, on_machine] = load(seats.back());
    ++on_gpu;
    ++on_machine;
  }
  // As launchers number them: a host's ranks are neighbours.
  std::vector<Seat> ordered;
  for (std::size_t host = 0; host < hosts.size(); ++host)
    std::ranges::copy_if(seats, std::back_inserter(ordered), [host](const Seat& seat) { return seat.host == host; });
  return ordered;
}

/// Whether some rank cannot see the GPU of another rank on its machine, as under Slurm's `--gpus-per-task`.
inline bool hides_gpu_of_neighbour(const std::vector<Seat>& seats, const std::vector<Host>& hosts) {
  for (const Seat& seat : seats) {
    for (const Seat& other : seats) {
      if (other.gpu < 0 || hosts[other.host].machine != hosts[seat.host].machine) continue;
      if (!contains(hosts[seat.host].gpus, hosts[other.host].gpus[static_cast<std::size_t>(other.gpu)])) return true;
    }
  }
  return false;
}

/// Makes NCCL take the rank for a host of its own, which it reaches by TCP.
inline std::map<std::string, std::string> as_host_of_its_own(int rank, const std::string& interface) {
  return {{"NCCL_HOSTID", cat("stridecheck-rank-", rank)},
          // A network plugin ignores NCCL_IB_DISABLE, so the transport is also chosen by name.
          {"NCCL_NET", "Socket"},
          {"NCCL_IB_DISABLE", "1"},
          {"NCCL_SOCKET_IFNAME", interface},
          {"NCCL_RAS_ENABLE", "0"}};
}

inline Seating seat_ranks(int world, Device device, const std::vector<Host>& hosts) {
  Seating seating{choose_seats(world, device, hosts), counted(world, "rank") + " on the CPU"};
  std::set<std::string> gpus;
  std::map<std::string, std::string> machines;
  for (const Seat& seat : seating.seats) {
    const Host& host = hosts[seat.host];
    machines[host.machine] = host.name;
    if (seat.gpu >= 0) gpus.insert(host.gpus[static_cast<std::size_t>(seat.gpu)]);
  }
  const bool shared = device == Device::cuda && std::ssize(gpus) < world;
  const bool hidden = hides_gpu_of_neighbour(seating.seats, hosts);
  for (int rank = 0; Seat& seat : seating.seats) {
    const std::string interface = machines.size() > 1 ? hosts[seat.host].interface : "lo";
    // Within a host, NCCL refuses two ranks on one GPU, and fails to map the memory of a GPU that is hidden.
    if (shared || hidden) seat.environment = as_host_of_its_own(rank++, interface);
    if (machines.size() > 1) seat.environment["GLOO_SOCKET_IFNAME"] = interface;
  }
  if (device == Device::cuda) {
    seating.description =
        shared ? cat(world, " ranks share ", counted(gpus.size(), "GPU")) : counted(world, "rank") + ", one GPU each";
  }
  if (shared || hidden)
    seating.description += " over NCCL's socket transport; NVLink, P2P and shared memory are not exercised";
  if (hidden && !shared) seating.description += " until each process sees all of its host's GPUs";
  std::multiset<std::string> names;
  for (const auto& machine : machines) names.insert(machine.second);
  if (names.size() > 1) seating.description += cat("; across ", names.size(), " hosts: ", join(names));
  return seating;
}

}  // namespace stridecheck::detail
