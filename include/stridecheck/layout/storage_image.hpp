#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <stridecheck/layout/dtype.hpp>
#include <stridecheck/layout/encoding.hpp>
#include <stridecheck/layout/layout.hpp>
#include <stridecheck/layout/values.hpp>
#include <utility>
#include <vector>

namespace stridecheck::detail {

using Bytes = std::vector<std::byte>;
using ByteView = std::span<const std::byte>;

/// The bytes of one view's storage, inside guards. A position counts elements from the start of the storage,
/// so the leading guards have negative positions.
class StorageImage {
 public:
  /// As large as any allocator's alignment, so that offset 0 is as aligned as a fresh tensor.
  static constexpr std::int64_t leading_bytes = 256;
  static constexpr std::int64_t trailing_bytes = 64;

  /// Reaches past the dense size too: code that ignores a broadcast or an overlap runs that far.
  static std::int64_t storage_size(const Layout& layout, Dtype dtype) {
    return layout.offset + std::max(layout.required_span_size(), layout.size()) + trailing_bytes / item_size(dtype);
  }

  /// All guards, so that an element which is never written stays poisoned.
  StorageImage(Layout layout, Dtype dtype, ValueKey key)
      : layout_(std::move(layout)),
        dtype_(dtype),
        key_(key),
        bytes_(static_cast<std::size_t>(leading_bytes + storage_size(layout_, dtype) * item_size(dtype))) {
    const Dtype part = part_dtype(dtype);
    const WordStream words(key, /*for_guards=*/true);
    const auto step = static_cast<std::size_t>(item_size(part));
    for (std::size_t at = 0, index = 0; at < bytes_.size(); at += step, ++index) {
      store_bits(&bytes_[at], part, guard_bits(part, words(index)));
    }
  }

  /// Where elements share an address, the last one's value stands.
  void fill(const Values& values, IndexRange range) {
    const Dtype part = part_dtype(dtype_);
    const WordStream words(key_, /*for_guards=*/false);
    for_each_part([&](std::int64_t index, std::int64_t part_index, std::size_t at, std::uint64_t flip) {
      if (!range.holds(index)) return;
      store_bits(&bytes_[at], part, scalar_bits(part, values, words(static_cast<std::uint64_t>(part_index))) ^ flip);
    });
  }

  /// Writes the elements that `storage` holds to `packed`, in row-major order and with lazy views resolved.
  void read_elements(ByteView storage, std::byte* packed) const {
    const Dtype part = part_dtype(dtype_);
    for_each_part([&](std::int64_t /*index*/, std::int64_t part_index, std::size_t at, std::uint64_t flip) {
      store_bits(packed + part_index * item_size(part), part, load_bits(&storage[at], part) ^ flip);
    });
  }

  /// The positions at which `after` differs from this image, other than those of the `writable` elements.
  [[nodiscard]] std::vector<std::int64_t> stray_writes(ByteView after, IndexRange writable) const {
    const auto step = static_cast<std::size_t>(item_size(dtype_));
    Bytes allowed = bytes_;
    if (!writable.empty()) {
      const int part_size = item_size(part_dtype(dtype_));
      for_each_part([&](std::int64_t index, std::int64_t /*part_index*/, std::size_t at, std::uint64_t /*flip*/) {
        if (writable.holds(index)) copy_item(&allowed[at], &after[at], part_size);
      });
    }
    std::vector<std::int64_t> positions;
    if (std::memcmp(allowed.data(), after.data(), allowed.size()) == 0) return positions;
    for (std::int64_t position = first_position(); position < end_position(); ++position) {
      const std::size_t at = byte_index(position);
      if (std::memcmp(&allowed[at], &after[at], step) != 0) positions.push_back(position);
    }
    return positions;
  }

  [[nodiscard]] const Layout& layout() const { return layout_; }
  [[nodiscard]] Dtype dtype() const { return dtype_; }
  [[nodiscard]] ByteView bytes() const { return bytes_; }
  [[nodiscard]] std::int64_t first_position() const { return -leading_bytes / item_size(dtype_); }
  [[nodiscard]] std::int64_t end_position() const { return storage_size(layout_, dtype_); }

  [[nodiscard]] std::size_t byte_index(std::int64_t position) const {
    return static_cast<std::size_t>(leading_bytes + position * item_size(dtype_));
  }

 private:
  // Calls `visit(logical index, index among all parts, byte index, sign bit to flip)` for each real number.
  template <class Visit>
  void for_each_part(Visit visit) const {
    const Dtype part = part_dtype(dtype_);
    const std::uint64_t real_flip = layout_.negative ? sign_bit(part) : 0;
    const std::uint64_t imaginary_flip = layout_.negative != layout_.conjugate ? sign_bit(part) : 0;
    const int parts = part_count(dtype_);
    const auto part_size = static_cast<std::size_t>(item_size(part));
    for_each_element(layout_, [&](std::int64_t index, std::int64_t position) {
      const std::size_t at = byte_index(position);
      visit(index, index * parts, at, real_flip);
      if (parts == 2) visit(index, index * parts + 1, at + part_size, imaginary_flip);
    });
  }

  Layout layout_;
  Dtype dtype_;
  ValueKey key_;
  Bytes bytes_;
};

}  // namespace stridecheck::detail
