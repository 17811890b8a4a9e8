#pragma once

#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <cstdio>
#include <map>
#include <memory>
#include <stridecheck/suites/components/offload_case.hpp>
#include <stridecheck/tensor/rank.hpp>

#include "flat.hpp"

namespace stridecheck::libtorch {

/// Moves tensors to the host with asynchronous copies, and from there to a file if asked.
class HostOffloader {
 public:
  explicit HostOffloader(Rank& rank) : device_(rank.device()) {}

  void store(int key, const at::Tensor& tensor, Tier tier) {
    Entry& entry = entries_[key];
    entry.wait();
    const bool pins = tier != Tier::pageable && device_.is_cuda();
    const auto bytes = static_cast<std::int64_t>(tensor.nbytes());
    if (!entry.buffer.defined() || entry.buffer.numel() < bytes || entry.pinned != pins) {
      entry.buffer = at::empty({bytes}, at::TensorOptions(at::kByte).pinned_memory(pins));
      entry.pinned = pins;
    }
    entry.host = entry.buffer.narrow(0, 0, bytes).view(tensor.scalar_type()).view(tensor.sizes());
    entry.file.reset(tier == Tier::file ? std::tmpfile() : nullptr);
    TORCH_CHECK(tier != Tier::file || entry.file, "cannot make a temporary file");
    // A lazy view is resolved on the device: across devices copy_ would do it on the host, before the data is there.
    entry.host.copy_(tensor.resolve_conj().resolve_neg(), /*non_blocking=*/true);
    mark(entry);
    entry.write_out();
  }

  void accumulate(int key, const at::Tensor& tensor) {
    Entry& entry = entries_.at(key);
    entry.read_in();
    entry.host.add_(flat_copy(tensor).cpu().view(tensor.sizes()));
    entry.write_out();
  }

  void load(int key, const at::Tensor& tensor) {
    Entry& entry = entries_.at(key);
    entry.read_in();
    tensor.copy_(entry.host.to(device_, entry.host.scalar_type(), /*non_blocking=*/true));
    mark(entry);
  }

 private:
  struct FileCloser {
    void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
  };

  struct Entry {
    at::Tensor buffer;  // Reused by later tensors that fit.
    at::Tensor host;
    bool pinned = false;
    std::unique_ptr<std::FILE, FileCloser> file;
    std::unique_ptr<c10::Event> copying;

    /// The host may not touch the buffer while a copy uses it.
    void wait() const {
      if (copying) copying->synchronize();
    }

    /// With a file, the buffer only stages. It is wiped, so that the file is what counts.
    void write_out() const {
      if (!file || host.numel() == 0) return;
      wait();
      TORCH_CHECK(std::fseek(file.get(), 0, SEEK_SET) == 0 &&
                      std::fwrite(host.const_data_ptr(), host.nbytes(), 1, file.get()) == 1,
                  "cannot write the offload file");
      buffer.zero_();
    }

    void read_in() const {
      wait();
      if (!file || host.numel() == 0) return;
      TORCH_CHECK(std::fseek(file.get(), 0, SEEK_SET) == 0 &&
                      std::fread(host.mutable_data_ptr(), host.nbytes(), 1, file.get()) == 1,
                  "cannot read the offload file");
    }
  };

  void mark(Entry& entry) const {
    if (!device_.is_cuda()) return;
    entry.copying = std::make_unique<c10::Event>(at::kCUDA);
    entry.copying->record(c10::impl::VirtualGuardImpl(at::kCUDA).getStream(device_));
  }

  at::Device device_;
  std::map<int, Entry> entries_;
};

}  // namespace stridecheck::libtorch
