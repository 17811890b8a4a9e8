#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <stridecheck/layout/encoding.hpp>
#include <stridecheck/layout/layout.hpp>
#include <stridecheck/layout/storage_image.hpp>
#include <stridecheck/support/text.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

/// One character per storage position, around the first damage. `wrong` holds sorted logical indices.
inline std::string storage_map(const StorageImage& image, const std::vector<std::int64_t>& wrong,
                               const std::vector<std::int64_t>& stray_writes) {
  constexpr std::int64_t width = 48;
  constexpr std::int64_t margin = 2;
  const std::int64_t first = image.first_position();
  std::string cells(static_cast<std::size_t>(image.end_position() - first), '.');
  const auto cell = [&](std::int64_t position) -> char& { return cells[static_cast<std::size_t>(position - first)]; };
  for_each_element(image.layout(), [&](std::int64_t index, std::int64_t position) {
    cell(position) = std::binary_search(wrong.begin(), wrong.end(), index) ? 'X' : 'o';
  });
  for (const std::int64_t position : stray_writes) cell(position) = '!';

  const auto position_of = [&](std::size_t at) {
    return at == std::string::npos ? 0 : static_cast<std::int64_t>(at) + first;
  };
  const std::int64_t damage = position_of(cells.find_first_of("X!"));
  const std::int64_t begin = damage >= 0 && damage < width - margin ? 0 : std::max(first, damage - 4 * margin);
  const std::int64_t end =
      std::min({begin + width, position_of(cells.find_last_not_of('.')) + 1 + margin, image.end_position()});
  const std::string window =
      cells.substr(static_cast<std::size_t>(begin - first), static_cast<std::size_t>(end - begin));
  return cat("storage[", begin, ':', end, "]  ", window, "   (o element, X wrong, ! overwritten, . guard)");
}

/// The first few stray writes, each with what stood there and what stands there now.
inline std::vector<std::string> describe_stray_writes(const StorageImage& image, ByteView after,
                                                      const std::vector<std::int64_t>& positions) {
  constexpr std::size_t most = 3;
  std::vector<std::string> lines;
  for (std::size_t i = 0; i < std::min(most, positions.size()); ++i) {
    std::string what = "a guard";
    for_each_element(image.layout(), [&](std::int64_t index, std::int64_t position) {
      if (position == positions[i]) what = "read-only element " + bracketed(coordinates(image.layout().shape, index));
    });
    const std::size_t at = image.byte_index(positions[i]);
    lines.push_back(cat("storage[", positions[i], "], ", what, ", went from ",
                        element_text(image.dtype(), &image.bytes()[at]), " to ",
                        element_text(image.dtype(), &after[at])));
  }
  return lines;
}

}  // namespace stridecheck::detail
