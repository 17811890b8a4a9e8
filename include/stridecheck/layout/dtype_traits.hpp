#pragma once

#include <stridecheck/layout/dtype.hpp>
#include <string_view>
#include <vector>

namespace stridecheck::detail {

struct DtypeTrait {
  std::string_view name;
  Dtype repair;
};

/// How a dtype departs from `plain`. A dtype has its family's trait, repaired by leaving the family, and its
/// own, repaired by moving to a sibling. So a fault of the whole family is one finding, and a fault of one
/// member does not hide its sibling's.
inline std::vector<DtypeTrait> dtype_traits(Dtype dtype, Dtype plain = Dtype::float32) {
  if (dtype == plain) return {};
  const auto member = [&](std::string_view family, Dtype first, Dtype second) {
    return std::vector<DtypeTrait>{{family, plain}, {name(dtype), dtype == first ? second : first}};
  };
  if (is_complex(dtype)) return member("complex", Dtype::complex64, Dtype::complex128);
  if (is_float8(dtype)) return member("float8", Dtype::float8_e4m3fn, Dtype::float8_e5m2);
  if (is_floating(dtype) && item_size(dtype) == 2) return member("half_precision", Dtype::float16, Dtype::bfloat16);
  if (is_integer(dtype) && !is_integer(plain)) return member("integer", Dtype::int32, Dtype::int64);
  return {{name(dtype), plain}};
}

/// Every name that `dtype_traits` gives.
inline std::vector<std::string_view> dtype_trait_names() {
  std::vector<std::string_view> names{"complex", "float8", "half_precision", "integer"};
  for (const Dtype dtype : all_dtypes) names.push_back(name(dtype));
  return names;
}

}  // namespace stridecheck::detail
