#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <stridecheck/layout/draw.hpp>
#include <stridecheck/layout/storage_image.hpp>
#include <stridecheck/layout/storage_map.hpp>
#include <stridecheck/tensor/libtorch.hpp>
#include <stridecheck/tensor/scalar_type.hpp>
#include <string>
#include <utility>

namespace stridecheck {
namespace detail {

/// A storage image on a device. The view's storage starts after the leading guards, so that its
/// `storage_offset()` is the layout's.
struct Allocation {
  at::Tensor bytes;
  at::Tensor view;

  Allocation(const StorageImage& image, at::Device device) : Allocation(image.layout(), image.dtype(), device) {
    bytes.copy_(at::from_blob(const_cast<std::byte*>(image.bytes().data()), bytes.sizes(), at::kByte));
  }

  /// With nothing written yet.
  Allocation(const Layout& layout, Dtype dtype, at::Device device) {
    const std::int64_t size = StorageImage::storage_size(layout, dtype);
    bytes = at::empty({StorageImage::leading_bytes + size * item_size(dtype)}, at::device(device).dtype(at::kByte));
    std::byte* start = static_cast<std::byte*>(bytes.mutable_data_ptr()) + StorageImage::leading_bytes;
    const auto keep_alive = [owner = bytes](void* /*data*/) {};
    view = at::from_blob(start, {size}, keep_alive, bytes.options().dtype(scalar_type(dtype)));
    // Set in place rather than through a view op, so that the tensor is a leaf that autograd can adopt.
    view.unsafeGetTensorImpl()->set_sizes_and_strides(layout.shape, layout.strides, layout.offset);
    view._set_conj(layout.conjugate);
    view._set_neg(layout.negative);
  }
};

}  // namespace detail

/// A tensor of any layout, inside guards that fill its gaps and reach past its ends.
class GuardedTensor {
 public:
  /// Every element holds a value of `key`'s stream.
  static GuardedTensor filled(const Layout& layout, Dtype dtype, const Values& values = {}, ValueKey key = {},
                              at::Device device = at::kCPU) {
    detail::StorageImage image(layout, dtype, key);
    image.fill(values, {0, layout.size()});
    return {std::move(image), device};
  }

  /// Every element holds a guard, so that one which is never written shows.
  static GuardedTensor poisoned(const Layout& layout, Dtype dtype, ValueKey key = {}, at::Device device = at::kCPU) {
    return {detail::StorageImage(layout, dtype, key), device};
  }

  [[nodiscard]] const at::Tensor& tensor() const { return allocation_.view; }

  /// The whole storage with its guards, on the tensor's device.
  [[nodiscard]] const at::Tensor& bytes() const { return allocation_.bytes; }

  /// The values that the tensor started with, packed on the CPU.
  [[nodiscard]] at::Tensor initial_values() const {
    return detail::torch_tensor(detail::elements_of(image_, image_.bytes()));
  }

  /// Empty if the guards are intact and, under `Access::read`, the elements too. Otherwise says what changed.
  [[nodiscard]] std::string damage(Access access) const {
    const at::Tensor after = allocation_.bytes.cpu();
    const detail::IndexRange writable{0, access == Access::write ? image_.layout().size() : 0};
    const auto positions = image_.stray_writes(detail::bytes_of(after), writable);
    if (positions.empty()) return {};
    auto lines = detail::describe_stray_writes(image_, detail::bytes_of(after), positions);
    lines.push_back(detail::storage_map(image_, {}, positions));
    return detail::join(lines, "\n");
  }

 private:
  GuardedTensor(detail::StorageImage image, at::Device device)
      : image_(std::move(image)), allocation_(image_, device) {}

  detail::StorageImage image_;
  detail::Allocation allocation_;
};

}  // namespace stridecheck
