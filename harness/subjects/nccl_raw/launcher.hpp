#pragma once

#include <c10/cuda/CUDAStream.h>

#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <optional>
#include <stridecheck/suites/collectives/case.hpp>
#include <stridecheck/suites/collectives/spec.hpp>
#include <stridecheck/tensor/rank.hpp>
#include <string>
#include <utility>
#include <vector>

#include "communicator.hpp"

namespace stridecheck::nccl_raw {

/// Sets an environment variable while it lives. NCCL reads its algorithm and protocol as it makes a communicator.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    ::setenv(name, value.c_str(), 1);
  }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable() { old_ ? ::setenv(name_, old_->c_str(), 1) : ::unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> old_;
};

/// Makes NCCL calls in the way that a case's settings ask for.
class Launcher {
 public:
  using Call = std::function<ncclResult_t(ncclComm_t, cudaStream_t)>;

  /// LL128 is left to NCCL's own choice: forcing it corrupts data on links that cannot carry it.
  static std::map<std::string, std::vector<std::string>> settings() {
    return {{"communicator", {"split", "ring-ll", "ring-simple", "tree-ll", "tree-simple"}},
            {"launch", {"grouped", "graph"}}};
  }

  explicit Launcher(Rank& rank) : rank_(&rank) { use({}); }

  void use(CallSettings chosen) {
    launch_ = chosen["launch"];
    const std::string& kind = chosen["communicator"];
    if (!communicators_.contains(kind)) connect(kind);
    current_ = &communicators_.at(kind);
  }

  [[nodiscard]] Communicator& communicator() const { return *current_; }

  /// Several calls are always one group, since each may wait for a peer's later one.
  void run(const std::vector<Call>& calls) const {
    const auto enqueue = [&](cudaStream_t stream) {
      const auto each = [&] {
        for (const Call& call : calls) {
          const ncclResult_t result = call(current_->handle(), stream);
          if (result != ncclSuccess) return result;
        }
        return ncclSuccess;
      };
      calls.size() > 1 || launch_ == "grouped" ? current_->group(each) : current_->settle(each());
    };
    cudaStream_t stream = c10::cuda::getCurrentCUDAStream().stream();
    if (launch_ == "graph") return current_->run_as_graph(enqueue, stream);
    enqueue(stream);
    current_->wait_for(stream);
  }

 private:
  void connect(const std::string& kind) {
    if (kind == "split") {
      communicators_.try_emplace(kind, communicators_.at(""), rank_->index());
      return;
    }
    std::optional<ScopedVariable> algorithm;
    std::optional<ScopedVariable> protocol;
    if (!kind.empty()) {
      // Only all-reduce has a tree.
      algorithm.emplace("NCCL_ALGO", kind.starts_with("tree") ? "Ring;allreduce:Tree" : "Ring");
      protocol.emplace("NCCL_PROTO", kind.ends_with("-ll") ? "LL" : "Simple");
    }
    communicators_.try_emplace(kind, shared_id("nccl-raw " + kind), rank_->index(), rank_->world());
  }

  [[nodiscard]] ncclUniqueId shared_id(const std::string& key) const {
    ncclUniqueId id{};
    if (rank_->index() == 0) {
      TORCH_CHECK(ncclGetUniqueId(&id) == ncclSuccess, "NCCL made no id: ", ncclGetLastError(nullptr));
      rank_->store()->set(key, std::vector<std::uint8_t>(std::begin(id.internal), std::end(id.internal)));
    }
    std::memcpy(&id, rank_->store()->get(key).data(), sizeof id);
    return id;
  }

  Rank* rank_;
  std::map<std::string, Communicator> communicators_;
  Communicator* current_ = nullptr;
  std::string launch_;
};

}  // namespace stridecheck::nccl_raw
