#pragma once

#include <array>
#include <cstdint>
#include <stridecheck/layout/dtype.hpp>
#include <stridecheck/layout/layout.hpp>
#include <stridecheck/support/json.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace stridecheck {
namespace detail {

inline constexpr std::size_t max_dims = 8;

/// Bounds every size, stride, offset, span and element count in a file, so that their sums in bytes cannot overflow.
inline constexpr std::int64_t max_extent = std::int64_t{1} << 36;

inline Dtype read_dtype(const Field& field) {
  constexpr std::array<std::pair<std::string_view, Dtype>, 14> aliases{{
      {"half", Dtype::float16},
      {"fp16", Dtype::float16},
      {"bf16", Dtype::bfloat16},
      {"float", Dtype::float32},
      {"fp32", Dtype::float32},
      {"double", Dtype::float64},
      {"fp64", Dtype::float64},
      {"short", Dtype::int16},
      {"int", Dtype::int32},
      {"long", Dtype::int64},
      {"cfloat", Dtype::complex64},
      {"cdouble", Dtype::complex128},
      {"e4m3", Dtype::float8_e4m3fn},
      {"e5m2", Dtype::float8_e5m2},
  }};
  std::string given = lowercase(field.text());
  if (given.starts_with("torch.")) given.erase(0, given.find('.') + 1);
  std::vector<std::string_view> names;
  for (const Dtype dtype : all_dtypes) {
    if (name(dtype) == given) return dtype;
    names.push_back(name(dtype));
  }
  for (const auto& [alias, dtype] : aliases) {
    if (alias == given) return dtype;
  }
  field.fail(unknown_name("dtype", field.text(), names));
}

inline Shape read_shape(const Field& field) {
  Shape shape = field.integers(0, max_extent);
  if (shape.size() > max_dims) field.fail(cat("a shape has at most ", max_dims, " dimensions"));
  double count = 1;
  for (const std::int64_t size : shape) {
    count *= static_cast<double>(std::max<std::int64_t>(size, 1));
    if (count > max_extent) field.fail(cat("a shape has at most ", max_extent, " elements; make it smaller"));
  }
  return shape;
}

/// Reads `strides`, `offset`, `conjugate` and `negative`; each defaults to a fresh tensor's.
inline Layout read_view(const Field& field, const Shape& shape) {
  Layout layout = Layout::contiguous(shape);
  if (const auto strides = field.find("strides")) {
    layout.strides = strides->integers(0, max_extent);
    if (layout.strides.size() != shape.size()) {
      strides->fail(cat("the shape ", bracketed(shape), " needs ", counted(shape.size(), "stride")));
    }
  }
  if (const auto offset = field.find("offset")) layout.offset = offset->integer<std::int64_t>(0, max_extent);
  layout.conjugate = field.flag("conjugate");
  layout.negative = field.flag("negative");
  double span = 1;
  for (std::size_t dim = 0; dim < shape.size(); ++dim)
    span += static_cast<double>(std::max<std::int64_t>(shape[dim] - 1, 0)) * static_cast<double>(layout.strides[dim]);
  if (span > max_extent) {
    field.fail(cat("the view spans more than ", max_extent, " elements; use smaller strides"));
  }
  return layout;
}

inline Layout read_layout(const Field& field) {
  field.allow_only({"shape", "strides", "offset", "conjugate", "negative"});
  return read_view(field, read_shape(field.at("shape")));
}

inline void write_view(Json& json, const Layout& layout) {
  if (layout.strides != Layout::contiguous(layout.shape).strides) json["strides"] = layout.strides;
  if (layout.offset != 0) json["offset"] = layout.offset;
  if (layout.conjugate) json["conjugate"] = true;
  if (layout.negative) json["negative"] = true;
}

/// Refuses a view that LibTorch could not make, or could not write through.
inline void require_usable(const Field& field, const Layout& layout, Dtype dtype, bool written) {
  if (layout.conjugate && !is_complex(dtype)) field.fail("a conjugate view needs a complex dtype");
  if (layout.negative && !can_be_negative_view(dtype)) {
    field.fail("a negative view needs a floating or complex dtype of at least 16 bits");
  }
  if (written && !layout.is_unique()) field.fail("this tensor is written, so its strides must not overlap");
}

}  // namespace detail

inline void to_json(Json& json, Dtype dtype) { json = name(dtype); }
inline void from_json(const Json& json, Dtype& dtype) { dtype = detail::read_dtype({json, "dtype"}); }

inline void to_json(Json& json, const Layout& layout) {
  json = {{"shape", layout.shape}};
  detail::write_view(json, layout);
}

inline void from_json(const Json& json, Layout& layout) { layout = detail::read_layout({json, "layout"}); }

}  // namespace stridecheck
