#pragma once

#include <chrono>
#include <cstdint>
#include <stridecheck/ranks/launcher.hpp>
#include <stridecheck/ranks/worker.hpp>
#include <stridecheck/tensor/process_group.hpp>
#include <string>
#include <vector>

// After libtorch.hpp, which keeps this from redefining CHECK.
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

namespace stridecheck::detail {

/// Launched processes meet once, in c10d's store. Their ranks then meet through the driver.
inline std::vector<std::string> collect_cards(const Launch& launch, const std::string& card) {
  std::string awaited = "the store";
  try {
    c10d::TCPStore store(launch.store_address, {.port = static_cast<std::uint16_t>(launch.store_port),
                                                .isServer = launch.index == 0 && !launch.store_exists,
                                                .waitWorkers = false,
                                                .timeout = std::chrono::seconds(launch.seconds)});
    // torchrun's store outlives a restart, and serves each program of a script.
    const std::string attempt = cat("stridecheck/", variable("TORCHELASTIC_RESTART_COUNT"), '/');
    const std::string prefix = cat(attempt, store.add(cat(attempt, "turns of ", launch.index), 1), '/');
    std::vector<std::string> cards;
    if (launch.index > 0) store.set(cat(prefix, launch.index), std::vector<std::uint8_t>(card.begin(), card.end()));
    for (int other = 1; other < launch.count && launch.index == 0; ++other) {
      awaited = cat("process ", other);
      const auto bytes = store.get(cat(prefix, other));
      store.deleteKey(cat(prefix, other));
      cards.emplace_back(bytes.begin(), bytes.end());
    }
    return cards;
  } catch (const std::exception& error) {
    throw Error(failed_meeting(launch, awaited, error.what()));
  }
}

inline std::vector<Gpu> find_gpus() {
  std::vector<Gpu> gpus;
#ifdef STRIDECHECK_WITH_NCCL
  for (int ordinal = 0; ordinal < usable_gpus(); ++ordinal) {
    const auto* properties = at::cuda::getDeviceProperties(static_cast<at::DeviceIndex>(ordinal));
    Gpu& gpu = gpus.emplace_back(Gpu{"", static_cast<int>(properties->totalGlobalMem >> 30)});
    for (const char byte : properties->uuid.bytes) gpu.uuid += cat(int{byte}, ' ');
  }
#endif
  return gpus;
}

inline bool offer_rendezvous() noexcept {
  Registry::instance().collect_cards = collect_cards;
  Registry::instance().find_gpus = find_gpus;
  return true;
}

inline const bool rendezvous_is_offered = offer_rendezvous();

}  // namespace stridecheck::detail
