#pragma once

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <random>
#include <stridecheck/collectives.hpp>
#include <vector>

// Right collectives with one fault each. No generator knows of any.
namespace planted {

using stridecheck::ReduceOp;
using Tensors = std::vector<at::Tensor>;

struct Base {
  explicit Base(stridecheck::Rank& place) : safe(place.group()), rank(place.index()), world(place.world()) {}

  static stridecheck::Contract<stridecheck::CollectiveCase> contract(stridecheck::Device /*device*/) { return {}; }
  [[nodiscard]] bool is_last() const { return rank == world - 1; }

  stridecheck::SafeCollectives safe;
  int rank;
  int world;
};

/// A right all_reduce, then `after(subject, tensor)`.
template <auto after>
struct AfterAllReduce : Base {
  using Base::Base;
  void all_reduce(at::Tensor& tensor, ReduceOp op) const {
    safe.all_reduce(tensor, op);
    after(*this, tensor);
  }
};

/// `before(subject, tensor)`, then a right all_reduce.
template <auto before>
struct BeforeAllReduce : Base {
  using Base::Base;
  void all_reduce(at::Tensor& tensor, ReduceOp op) const {
    before(*this, tensor);
    safe.all_reduce(tensor, op);
  }
};

inline bool has_gaps(const at::Tensor& tensor) {
  return !stridecheck::Layout{tensor.sizes().vec(), tensor.strides().vec()}.is_exhaustive();
}

/// Flips every bit of the byte this far from the tensor's first.
inline void flip_byte(const at::Tensor& tensor, std::int64_t distance) {
  if (tensor.numel() == 0) return;
  at::from_blob(static_cast<char*>(tensor.mutable_data_ptr()) + distance, {1}, tensor.options().dtype(at::kByte))
      .bitwise_not_();
}

inline void spoil_first_element(const at::Tensor& tensor) { flip_byte(tensor, tensor.element_size() - 1); }

// Mismatches.

struct IgnoresOffset : Base {
  using Base::Base;
  void broadcast(at::Tensor& tensor, int root) const {
    safe.broadcast(rank == root ? tensor.as_strided(tensor.sizes(), tensor.strides(), 0) : tensor, root);
  }
};

struct NeverCopiesBack : Base {
  using Base::Base;
  void broadcast(at::Tensor& tensor, int root) const {
    tensor = tensor.contiguous();
    safe.broadcast(tensor, root);
  }
};

struct IgnoresConjugate : Base {
  using Base::Base;
  void all_gather(Tensors& outputs, at::Tensor& input) const {
    safe.all_gather(outputs, input.is_conj() ? input.conj() : input);
  }
};

struct LosesNegativeZero : Base {
  using Base::Base;
  void all_gather(Tensors& outputs, at::Tensor& input) const {
    safe.all_gather(outputs, input.scalar_type() == at::kFloat ? input.masked_fill(input == 0, 0) : input);
  }
};

/// Reduces only the first `kept(count, world)` elements.
template <auto kept>
struct ReducesAPart : Base {
  using Base::Base;
  void all_reduce(at::Tensor& tensor, ReduceOp op) const {
    const at::Tensor flat = stridecheck::detail::pack(tensor);
    safe.all_reduce(flat.narrow(0, 0, kept(flat.numel(), world)), op);
    stridecheck::detail::unpack(flat, tensor);
  }
};

inline std::int64_t whole_shares(std::int64_t count, int world) { return count / world * world; }
inline std::int64_t first_chunk(std::int64_t count, int /*world*/) { return std::min<std::int64_t>(count, 32768); }

inline void spoil_on_last_rank(const Base& base, at::Tensor& tensor) {
  if (base.is_last()) spoil_first_element(tensor);
}

inline void spoil_one_time_in_ten(const Base& base, at::Tensor& tensor) {
  if (base.rank == 0 && std::random_device()() % 10 == 0) spoil_first_element(tensor);
}

inline void spoil_if_gaps(const Base& /*base*/, at::Tensor& tensor) {
  if (has_gaps(tensor)) spoil_first_element(tensor);
}

inline void spoil_if_gaps_or_offset(const Base& /*base*/, at::Tensor& tensor) {
  if (has_gaps(tensor) || tensor.storage_offset() > 0) spoil_first_element(tensor);
}

inline void round_to_half(const Base& /*base*/, at::Tensor& tensor) {
  if (tensor.scalar_type() == at::kFloat) tensor.copy_(tensor.to(at::kHalf));
}

inline void flush_subnormals(const Base& /*base*/, at::Tensor& tensor) {
  if (tensor.scalar_type() == at::kFloat) tensor.masked_fill_(tensor.abs() < std::numeric_limits<float>::min(), 0);
}

inline void zero_nans(const Base& /*base*/, at::Tensor& tensor) {
  if (tensor.scalar_type() == at::kFloat) tensor.masked_fill_(tensor.isnan(), 0);
}

inline void squeeze(const Base& /*base*/, at::Tensor& tensor) { tensor.squeeze_(); }

/// Off by a few units in the last place, and only where the oracle has to use a bound.
struct AveragesCoarsely : Base {
  using Base::Base;
  void all_reduce(at::Tensor& tensor, ReduceOp op) const {
    safe.all_reduce(tensor, op);
    if (op == ReduceOp::avg && tensor.scalar_type() == at::kFloat) tensor.mul_(1 + 1e-6);
  }
};

/// Every rank's sum is within the bound, but each starts with its own term.
struct SumsInOwnOrder : Base {
  using Base::Base;
  void all_reduce(at::Tensor& tensor, ReduceOp op) const {
    if (op != ReduceOp::sum || tensor.scalar_type() != at::kFloat) return safe.all_reduce(tensor, op);
    const Tensors terms = at::empty({world, tensor.numel()}, tensor.options()).unbind();
    safe.all_gather(terms, tensor);
    for (int step = 1; step < world; ++step)
      tensor.add_(terms[static_cast<std::size_t>((rank + step) % world)].view(tensor.sizes()));
  }
};

// Corruptions.

inline void write_past_the_end(const Base& /*base*/, at::Tensor& tensor) {
  flip_byte(tensor, stridecheck::Layout{tensor.sizes().vec(), tensor.strides().vec()}.required_span_size() *
                        tensor.element_size());
}

inline void write_before_the_start(const Base& /*base*/, at::Tensor& tensor) { flip_byte(tensor, -1); }

struct IgnoresRoot : Base {
  using Base::Base;
  // It writes to the root's tensor. That throws if the elements overlap, which would be a second symptom.
  static stridecheck::CollectiveSpec spec() { return {.lacks = {"overlap"}}; }
  void broadcast(at::Tensor& tensor, int root) const { safe.broadcast(tensor, root < world ? 0 : root); }
};

struct ClobbersInput : Base {
  using Base::Base;
  void reduce_scatter(at::Tensor& output, Tensors& inputs, ReduceOp op) const {
    safe.reduce_scatter(output, inputs, op);
    spoil_first_element(inputs.back());
  }
};

struct ClobbersOtherSlices : Base {
  using Base::Base;
  void reduce_scatter_tensor(at::Tensor& output, at::Tensor& input, ReduceOp op) const {
    safe.reduce_scatter_tensor(output, input, op);
    if (is_last() && output.is_alias_of(input)) spoil_first_element(input);
  }
};

// Errors, and input that should have been rejected.

inline void require_alignment(const Base& /*base*/, at::Tensor& tensor) {
  TORCH_CHECK(tensor.storage_offset() * tensor.element_size() % 16 == 0, "misaligned address");
}

inline void reject_empty_on_last_rank(const Base& base, at::Tensor& tensor) {
  TORCH_CHECK(!base.is_last() || tensor.numel() > 0, "nothing to do");
}

struct WrapsRoot : Base {
  using Base::Base;
  void broadcast(at::Tensor& tensor, int root) const { safe.broadcast(tensor, root % world); }
};

struct IgnoresExtraOutputs : Base {
  using Base::Base;
  void all_gather(Tensors& outputs, at::Tensor& input) const {
    safe.all_gather({outputs.begin(), outputs.begin() + world}, input);
  }
};

// Crashes and hangs, all on the last rank and for scalars.

inline bool is_doomed(const Base& base, const at::Tensor& tensor) {
  if (!base.is_last() || tensor.dim() > 0) return false;
  std::cerr << "last words of rank " << base.rank << '\n';
  return true;
}

template <int signal>
void raise_signal(const Base& base, at::Tensor& tensor) {
  if (is_doomed(base, tensor)) static_cast<void>(std::raise(signal));
}

inline void sleep_for_ever(const Base& base, at::Tensor& tensor) {
  while (is_doomed(base, tensor)) ::pause();
}

inline void index_out_of_range(const Base& base, at::Tensor& tensor) {
  if (!is_doomed(base, tensor)) return;
  const auto options = tensor.options();
  static_cast<void>(
      at::embedding(at::ones({4, 2}, options.dtype(at::kFloat)), at::full({1}, 1000, options.dtype(at::kLong))).cpu());
}

/// Its peers die too, as soon as their connections close.
struct TakesPeersAlong : Base {
  using Base::Base;
  void all_reduce(at::Tensor& tensor, ReduceOp op) const try {
    raise_signal<SIGSEGV>(*this, tensor);
    safe.all_reduce(tensor, op);
  } catch (const std::exception& error) {
    if (!stridecheck::detail::contains_text(error.what(), "needs integers")) std::abort();
    throw;
  }
};

/// Counts the elements of its own piece in 32 bits.
struct CountsIn32Bits : Base {
  using Base::Base;
  static stridecheck::CollectiveSpec spec() { return {.lacks = {"extra_piece", "overlap", "gaps", "permuted"}}; }

  void all_gather_into_tensor(at::Tensor& output, at::Tensor& input) const {
    safe.all_gather_into_tensor(output, input);
    const std::int64_t counted = input.numel() & 0x7FFFFFFF;
    if (counted < input.numel()) output.view({-1}).slice(0, counted).zero_();
  }
};

}  // namespace planted
