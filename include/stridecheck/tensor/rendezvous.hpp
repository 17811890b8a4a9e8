#pragma once

#include <chrono>
#include <cstdint>
#include <stridecheck/ranks/launcher.hpp>
#include <stridecheck/ranks/worker.hpp>
#include <stridecheck/support/clock.hpp>
#include <stridecheck/tensor/process_group.hpp>
#include <string>
#include <thread>
#include <vector>

// After libtorch.hpp, which keeps this from redefining CHECK.
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

namespace stridecheck::detail {

// torchrun's store outlives a restart and serves each program of a script, so it may hold the cards of processes that
// have ended. Its count of restarts cannot tell those apart, since each host keeps its own. So there the first process
// numbers the meetings, and each of the others offers its card to the latest meeting until the card is taken.
inline constexpr const char* latest_meeting_key = "stridecheck/latest meeting";

inline std::string card_key(std::int64_t meeting, int index) { return cat("stridecheck/", meeting, '/', index); }

inline void offer_card_until_taken(c10d::Store& store, const Launch& launch, const std::vector<std::uint8_t>& card) {
  std::string offered_at;
  for (const double until = now() + launch.seconds; now() < until;) {
    const std::string latest = card_key(store.add(latest_meeting_key, 0), launch.index);
    if (!offered_at.empty() && !store.check({offered_at})) return;
    if (latest != offered_at) store.set(latest, card);
    offered_at = latest;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  throw Error("it did not come in " + seconds_text(launch.seconds));
}

/// Launched processes meet once, in c10d's store. Their ranks then meet through the driver.
inline std::vector<std::string> collect_cards(const Launch& launch, const std::string& card) {
  std::string awaited = "the store";
  try {
    c10d::TCPStore store(launch.store_address, {.port = static_cast<std::uint16_t>(launch.store_port),
                                                .isServer = launch.index == 0 && !launch.store_exists,
                                                .waitWorkers = false,
                                                .timeout = std::chrono::seconds(launch.seconds)});
    if (launch.index > 0) {
      awaited = "process 0";
      const std::vector<std::uint8_t> bytes(card.begin(), card.end());
      if (launch.store_exists) {
        offer_card_until_taken(store, launch, bytes);
      } else {
        store.set(card_key(0, launch.index), bytes);
      }
      return {};
    }
    const std::int64_t meeting = launch.store_exists ? store.add(latest_meeting_key, 1) : 0;
    std::vector<std::string> cards;
    for (int other = 1; other < launch.count; ++other) {
      awaited = cat("process ", other);
      const auto bytes = store.get(card_key(meeting, other));
      store.deleteKey(card_key(meeting, other));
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
