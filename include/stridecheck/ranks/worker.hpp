#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace stridecheck::detail {

class ControlLink;
struct Launch;

struct Gpu {
  std::string uuid;
  int gibibytes;
};

struct RankContext {
  int index;
  int world;
  int gpu;  ///< The CUDA ordinal, or -1 on the CPU.
  ControlLink* link;
};

/// What a rank process runs: serialised cases in, serialised observations out.
class Worker {
 public:
  Worker() = default;
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  virtual ~Worker() = default;

  virtual std::string run(std::string_view request) = 0;

  /// Collectives entered in this case. In a hang, the rank with the fewest is the one the others wait for.
  virtual std::int64_t progress() { return 0; }

  /// After an exception: whether the process is past use, as after a device-side assert.
  virtual bool is_broken() { return false; }
};

/// The agent is the same binary as the driver, so a worker has the same position here in both.
struct Registry {
  using Factory = std::unique_ptr<Worker> (*)(const RankContext&);

  std::vector<Factory> factories;
  bool agent_entry_exists = false;

  // LibTorch provides these two, and in a program without it Python does. Without either there is no GPU or launcher.
  std::vector<Gpu> (*find_gpus)() = [] { return std::vector<Gpu>(); };
  /// Every process but the first hands in its card, and the first gets them.
  std::vector<std::string> (*collect_cards)(const Launch&, const std::string& card) = nullptr;

  static Registry& instance() {
    static Registry registry;
    return registry;
  }
};

inline std::size_t register_worker(Registry::Factory factory) noexcept {
  auto& factories = Registry::instance().factories;
  factories.push_back(factory);
  return factories.size() - 1;
}

/// Naming `id` anywhere registers the factory during static initialisation.
template <Registry::Factory make>
struct Registered {
  static inline const std::size_t id = register_worker(make);
};

}  // namespace stridecheck::detail
