#include <rapidcheck/detail/TestListenerAdapter.h>

#include <catch2/catch_test_macros.hpp>
#include <set>
#include <stridecheck/generators.hpp>
#include <stridecheck/layout/layout_json.hpp>
#include <stridecheck/layout/storage_map.hpp>

#include "for_all.hpp"

using namespace stridecheck;
using namespace stridecheck::detail;

namespace {

std::set<std::int64_t> positions_of(const Layout& layout) {
  std::set<std::int64_t> positions;
  for_each_element(layout, [&](std::int64_t /*index*/, std::int64_t position) { positions.insert(position); });
  return positions;
}

const auto any_layout = [] { return gen::layout(Dtype::complex64, Access::read); };

}  // namespace

TEST_CASE("the layout vocabulary agrees with listing every address") {
  for_all(any_layout(), 2000, [](const Layout& layout) {
    CAPTURE(layout);
    const auto positions = positions_of(layout);
    const std::int64_t span = positions.empty() ? 0 : *positions.rbegin() - layout.offset + 1;
    CHECK(layout.required_span_size() == span);
    CHECK(layout.is_exhaustive() == (std::ssize(positions) == span));
    if (layout.is_unique()) CHECK(std::ssize(positions) == layout.size());
  });
}

TEST_CASE("layouts to be written never overlap") {
  for_all(gen::layout(), 2000, [](const Layout& layout) { CHECK(std::ssize(positions_of(layout)) == layout.size()); });
}

TEST_CASE("the generators reach every kind of shape and layout") {
  std::set<std::string> seen;
  std::set<std::size_t> dim_counts;
  for_all(any_layout(), 2000, [&](const Layout& layout) {
    for (const std::string& label : layout_labels(layout, Dtype::complex64)) seen.insert(label);
    if (layout.size() == 0) seen.insert("empty");
    if (layout.size() > 100'000) seen.insert("large");
    dim_counts.insert(layout.shape.size());
  });
  CHECK(seen == std::set<std::string>{"broadcast", "channels_last", "channels_last_3d", "conjugate", "contiguous",
                                      "empty", "gaps", "large", "misaligned", "negative", "offset", "overlap",
                                      "permuted", "size_one_stride"});
  CHECK(dim_counts == std::set<std::size_t>{0, 1, 2, 3, 4, 5, 6});
  std::set<Dtype> dtypes;
  for_all(gen::dtype(), 300, [&](Dtype dtype) { dtypes.insert(dtype); });
  CHECK(dtypes.size() == all_dtypes.size());
}

TEST_CASE("a layout survives being taken apart, and JSON") {
  for_all(any_layout(), 2000, [](const Layout& layout) {
    CHECK(Arrangement::of(layout).apply(layout.shape) == layout);
    CHECK(Json(layout).get<Layout>() == layout);
  });
}

TEST_CASE("a repair removes its trait") {
  for_all(any_layout(), 2000, [](const Layout& layout) {
    for (const Trait trait : traits_of(layout, Dtype::complex64)) {
      CAPTURE(layout, name_of(trait));
      CHECK_FALSE(contains(traits_of(repaired(layout, Dtype::complex64, trait), Dtype::complex64), trait));
    }
  });
}

TEST_CASE("familiar views have the traits that their names say") {
  const auto traits = [](const Layout& layout) { return traits_of(layout, Dtype::float32); };
  CHECK(traits({{3}, {2}}) == std::vector{Trait::gaps});
  CHECK(traits({{2, 2}, {3, 2}}) == std::vector{Trait::gaps});
  CHECK(traits({{2, 3}, {1, 2}}) == std::vector{Trait::permuted});
  CHECK(traits({{1, 3, 2, 2}, {12, 1, 6, 3}}) == std::vector{Trait::permuted});
  CHECK(traits({{4, 3}, {0, 1}}) == std::vector{Trait::overlap});
  CHECK(traits({{1, 3}, {1, 1}}) == std::vector{Trait::size_one_stride});
  CHECK(traits({{3}, {1}, 4}) == std::vector{Trait::offset});
  CHECK(refit({{4, 3}, {1, 4}}, {2, 2}) == Layout{{2, 2}, {1, 2}});
}

TEST_CASE("RapidCheck shrinks a layout's shape and strides together") {
  rc::detail::TestParams parameters;
  parameters.seed = 1;
  rc::detail::TestListenerAdapter silent;
  Layout smallest;
  const auto result = rc::detail::checkTestable(
      [&](const Layout& layout) {
        if (!layout.is_exhaustive()) smallest = layout;
        return layout.is_exhaustive();
      },
      rc::detail::TestMetadata{}, parameters, silent);
  CHECK(result.is<rc::detail::FailureResult>());
  CHECK(smallest == Layout{{2}, {2}});
}

TEST_CASE("values do not depend on the layout") {
  const auto elements = [](const Layout& layout) {
    StorageImage image(layout, Dtype::complex64, {7, 1, 2});
    image.fill({}, {0, layout.size()});
    Bytes packed(static_cast<std::size_t>(layout.size()) * 8);
    image.read_elements(image.bytes(), packed.data());
    return packed;
  };
  for_all(gen::layout(Dtype::complex64), 300,
          [&](const Layout& layout) { CHECK((elements(layout) == elements(Layout::contiguous(layout.shape)))); });
}

TEST_CASE("a write in a gap, before the start or past the end is found and mapped") {
  const StorageImage image({{3}, {2}}, Dtype::int32, {});
  Bytes after(image.bytes().begin(), image.bytes().end());
  for (const std::int64_t position : {-1, 1, 2, 5}) after[image.byte_index(position)] ^= std::byte{1};
  CHECK(image.stray_writes(after, {0, 3}) == std::vector<std::int64_t>{-1, 1, 5});
  CHECK(image.stray_writes(after, {0, 0}) == std::vector<std::int64_t>{-1, 1, 2, 5});
  CHECK(storage_map(image, {1}, {1, 5}).starts_with("storage[0:8]  o!X.o!.. "));
}

TEST_CASE("guards differ by rank and buffer, and reach past the dense size") {
  const Layout broadcast{{100}, {0}};
  const auto guards = [&](ValueKey key) {
    const StorageImage image(broadcast, Dtype::uint8, key);
    return Bytes(image.bytes().begin(), image.bytes().end());
  };
  CHECK(std::set{guards({0, 0, 0}), guards({0, 1, 0}), guards({0, 0, 1})}.size() == 3);
  CHECK(StorageImage::storage_size(broadcast, Dtype::uint8) > 100);
}
