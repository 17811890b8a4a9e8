#pragma once

#include <cuda_runtime.h>
#include <nccl.h>

#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>
#include <type_traits>

// NCCL's own API, with no LibTorch.
namespace stridecheck::nccl_raw {

inline void require(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

/// Owns a CUDA handle.
template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cudaError_t (*)(Handle)>;

/// Non-blocking, because only such a communicator can be aborted safely while a peer is stuck. Any error aborts it.
class Communicator {
 public:
  Communicator(const ncclUniqueId& id, int rank, int world) {
    ncclConfig_t config = non_blocking();
    settle(ncclCommInitRankConfig(&handle_, world, id, rank, &config));
    settle(ncclInProgress);
  }

  /// The same ranks in the same order.
  Communicator(Communicator& parent, int rank) {
    ncclConfig_t config = non_blocking();
    parent.settle(ncclCommSplit(parent.handle_, /*color=*/0, /*key=*/rank, &handle_, &config));
    // It returns success before the child exists.
    parent.settle(ncclInProgress);
    settle(ncclInProgress);
  }

  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator() { abort(); }

  [[nodiscard]] ncclComm_t handle() const { return handle_; }

  /// Takes what a call returned, and waits until NCCL has enqueued it.
  void settle(ncclResult_t result) {
    while (result == ncclInProgress) {
      std::this_thread::yield();
      result = asynchronous_result();
    }
    if (result == ncclSuccess) return;
    const std::string text = std::string("NCCL: ") + ncclGetErrorString(result) + ": " + ncclGetLastError(handle_);
    abort();
    throw std::runtime_error(text);
  }

  /// `calls` returns the first failure among them.
  void group(const std::function<ncclResult_t()>& calls) {
    settle(ncclGroupStart());
    const ncclResult_t inner = calls();
    const ncclResult_t outer = ncclGroupEnd();
    settle(inner != ncclSuccess && inner != ncclInProgress ? inner : outer);
  }

  /// Polls, since a network error never reaches the stream.
  void wait_for(cudaStream_t stream) {
    for (;;) {
      const cudaError_t status = cudaStreamQuery(stream);
      if (status != cudaErrorNotReady) return require(status);
      settle(asynchronous_result());
      std::this_thread::yield();
    }
  }

  /// Captures what `enqueue` puts on a stream in a graph, and runs that on `stream`.
  void run_as_graph(const std::function<void(cudaStream_t)>& enqueue, cudaStream_t stream) {
    cudaStream_t capturing = nullptr;
    require(cudaStreamCreateWithFlags(&capturing, cudaStreamNonBlocking));
    const Owned<cudaStream_t> own_stream(capturing, cudaStreamDestroy);
    // Relaxed, because NCCL connects to a peer at first use, and allocates as it does.
    require(cudaStreamBeginCapture(capturing, cudaStreamCaptureModeRelaxed));
    enqueue(capturing);
    cudaGraph_t graph = nullptr;
    require(cudaStreamEndCapture(capturing, &graph));
    const Owned<cudaGraph_t> own_graph(graph, cudaGraphDestroy);
    cudaGraphExec_t executable = nullptr;
    require(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    const Owned<cudaGraphExec_t> own_executable(executable, cudaGraphExecDestroy);
    require(cudaGraphLaunch(executable, stream));
    wait_for(stream);
  }

 private:
  static ncclConfig_t non_blocking() {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    return config;
  }

  [[nodiscard]] ncclResult_t asynchronous_result() const {
    ncclResult_t result = ncclSuccess;
    const ncclResult_t asking = ncclCommGetAsyncError(handle_, &result);
    return asking == ncclSuccess ? result : asking;
  }

  void abort() {
    if (handle_ != nullptr) ncclCommAbort(handle_);
    handle_ = nullptr;
  }

  ncclComm_t handle_ = nullptr;
};

}  // namespace stridecheck::nccl_raw
