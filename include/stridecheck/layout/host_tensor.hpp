#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stridecheck/layout/dtype.hpp>
#include <stridecheck/layout/encoding.hpp>
#include <stridecheck/layout/layout.hpp>
#include <stridecheck/layout/storage_image.hpp>
#include <stridecheck/layout/values.hpp>
#include <string>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// A tensor's elements, packed in row-major order in the driver's memory. It never changes, so copies share its bytes.
/// A complex element is two numbers, and any other element is one.
class HostTensor {
 public:
  /// No tensor at all.
  HostTensor() = default;

  /// Views bytes that `owner` keeps alive.
  HostTensor(Dtype dtype, Shape shape, ByteView bytes, std::shared_ptr<const void> owner)
      : dtype_(dtype), shape_(std::move(shape)), bytes_(bytes), owner_(std::move(owner)) {}

  template <class Item>
  static HostTensor holding(Dtype dtype, Shape shape, std::vector<Item> items) {
    const auto owner = std::make_shared<const std::vector<Item>>(std::move(items));
    return {dtype, std::move(shape), std::as_bytes(std::span(*owner)), owner};
  }

  static HostTensor of_numbers(Shape shape, std::vector<double> numbers) {
    return holding(Dtype::float64, std::move(shape), std::move(numbers));
  }

  static HostTensor filled(const Shape& shape, double number) {
    return of_numbers(shape, std::vector(static_cast<std::size_t>(element_count(shape)), number));
  }

  [[nodiscard]] bool defined() const { return owner_ != nullptr; }
  [[nodiscard]] Dtype dtype() const { return dtype_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] ByteView bytes() const { return bytes_; }
  [[nodiscard]] std::int64_t elements() const { return std::ssize(bytes_) / item_size(dtype_); }
  [[nodiscard]] std::int64_t number_count() const { return elements() * part_count(dtype_); }

  [[nodiscard]] std::uint64_t bits(std::int64_t number) const {
    const Dtype part = part_dtype(dtype_);
    return load_bits(bytes_.data() + number * item_size(part), part);
  }

  [[nodiscard]] double number(std::int64_t index) const { return decode(part_dtype(dtype_), bits(index)); }

  [[nodiscard]] std::vector<double> numbers() const {
    std::vector<double> all(static_cast<std::size_t>(number_count()));
    for (std::int64_t index = 0; double& each : all) each = number(index++);
    return all;
  }

  [[nodiscard]] std::string text(std::int64_t element) const {
    return element_text(dtype_, bytes_.data() + element * item_size(dtype_));
  }

  /// A complex tensor's parts, as one more dimension. Any other tensor is its own real view.
  [[nodiscard]] HostTensor real_view() const {
    if (!is_complex(dtype_)) return *this;
    Shape shape = shape_;
    shape.push_back(2);
    return {part_dtype(dtype_), std::move(shape), bytes_, owner_};
  }

  /// The elements from number `first` on, as a tensor of this shape.
  [[nodiscard]] HostTensor part(std::int64_t first, Shape shape) const {
    const auto size = static_cast<std::size_t>(item_size(dtype_));
    const ByteView bytes =
        bytes_.subspan(static_cast<std::size_t>(first) * size, static_cast<std::size_t>(element_count(shape)) * size);
    return {dtype_, std::move(shape), bytes, owner_};
  }

 private:
  Dtype dtype_ = Dtype::float64;
  Shape shape_;
  ByteView bytes_;
  std::shared_ptr<const void> owner_;
};

/// The elements of all the pieces, which have one dtype, in a tensor of this shape.
inline HostTensor end_to_end(const std::vector<HostTensor>& pieces, Shape shape) {
  Bytes bytes;
  bytes.reserve(static_cast<std::size_t>(element_count(shape) * item_size(pieces.front().dtype())));
  for (const HostTensor& piece : pieces) bytes.insert(bytes.end(), piece.bytes().begin(), piece.bytes().end());
  return HostTensor::holding(pieces.front().dtype(), std::move(shape), std::move(bytes));
}

/// The elements that `storage` holds under the image's layout.
inline HostTensor elements_of(const StorageImage& image, ByteView storage) {
  Bytes packed(static_cast<std::size_t>(image.layout().size() * item_size(image.dtype())));
  image.read_elements(storage, packed.data());
  return HostTensor::holding(image.dtype(), image.layout().shape, std::move(packed));
}

/// A float64 tensor with `key`'s values, for data that needs no layout and no guards.
inline HostTensor value_tensor(const Shape& shape, const Values& values, ValueKey key) {
  const WordStream words(key, /*for_guards=*/false);
  std::vector<double> numbers(static_cast<std::size_t>(element_count(shape)));
  for (std::size_t i = 0; i < numbers.size(); ++i)
    numbers[i] = decode(Dtype::float64, scalar_bits(Dtype::float64, values, words(i)));
  return HostTensor::of_numbers(shape, std::move(numbers));
}

/// Indices from 0 to below `limit`, from `key`'s values.
inline std::vector<std::int64_t> drawn_indices(std::int64_t count, std::int64_t limit, ValueKey key) {
  std::vector<std::int64_t> indices;
  for (const double number : value_tensor({count}, {Pattern::integers, 1 << 20}, key).numbers()) {
    const std::int64_t remainder = static_cast<std::int64_t>(number) % limit;
    indices.push_back(remainder < 0 ? remainder + limit : remainder);
  }
  return indices;
}

/// The largest magnitude among the numbers, which is NaN if one of them is, and 0 if there are none.
inline double largest_magnitude(const std::vector<double>& numbers) {
  double largest = 0;
  for (const double number : numbers) {
    if (std::isnan(number)) return number;
    largest = std::max(largest, std::abs(number));
  }
  return largest;
}

}  // namespace stridecheck::detail
