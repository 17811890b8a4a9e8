#pragma once

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace stridecheck::detail {

template <class... Parts>
std::string cat(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::ostringstream out;
  std::string_view before;
  for (const auto& item : items) {
    out << before << item;
    before = separator;
  }
  return out.str();
}

template <class Range>
std::string bracketed(const Range& items) {
  return "[" + join(items) + "]";
}

template <class Count>
std::string counted(Count count, std::string_view noun) {
  return cat(count, ' ', noun, count == 1 ? "" : "s");
}

/// The number has two digits, so that names sort in the order of events.
inline std::string numbered(std::string_view what, std::size_t number) {
  return cat(what, number < 10 ? " 0" : " ", number);
}

/// The shortest text that reads back as the same number.
template <class Real>
std::string number_text(Real value) {
  if (std::isnan(value)) return "nan";
  std::array<char, 40> buffer{};
  return {buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(), value).ptr};
}

inline std::string seconds_text(double seconds) { return cat(std::round(seconds * 10) / 10, " s"); }

/// This is FNV-1a. File names, draws and stored cases depend on it, so it must not change.
constexpr std::uint32_t text_hash(std::string_view text) {
  std::uint32_t hash = 2166136261U;
  for (const char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 16777619U;
  return hash;
}

inline std::string lowercase(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return result;
}

inline bool contains_text(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

template <class Range, class Item>
bool contains(const Range& items, const Item& item) {
  return std::find(std::begin(items), std::end(items), item) != std::end(items);
}

inline std::vector<std::string> split_lines(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream in(text);
  for (std::string line; std::getline(in, line);) {
    if (!line.empty()) lines.push_back(line);
  }
  return lines;
}

inline std::string first_line(std::string_view text) { return std::string(text.substr(0, text.find('\n'))); }

/// Replaces control characters, so that a subject's text cannot drive the terminal.
inline std::string printable(std::string_view text) {
  std::string result(text);
  for (std::size_t i = 0; i < result.size(); ++i) {
    const auto c = static_cast<unsigned char>(result[i]);
    if (c != '\n' && std::iscntrl(c) != 0) result[i] = c == '\t' ? ' ' : '?';
    // U+0080 to U+009F, of which U+009B starts a command as ESC [ does.
    if (i > 0 && result[i - 1] == '\xC2' && (c & 0xE0) == 0x80) result[i - 1] = result[i] = '?';
  }
  return result;
}

inline std::string shell_word(std::string_view word) {
  const auto is_plain = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || contains(std::string_view("_-./:=+"), c);
  };
  if (!word.empty() && std::all_of(word.begin(), word.end(), is_plain)) return std::string(word);
  std::string result = "'";
  for (const char c : word) result += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return result + "'";
}

inline std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (c == to[i - 1] ? 0 : 1);
      diagonal = row[i];
      row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

/// A name is near if a few slips of the hand explain the difference, or if the given one is a part of it.
inline bool is_near_name(std::string_view given, std::string_view name) {
  // Two swapped letters count as two edits.
  const bool is_short = given.size() < 4 && !std::ranges::is_permutation(given, name);
  const std::size_t most_edits = is_short ? 1 : std::max<std::size_t>(2, given.size() / 4);
  return edit_distance(given, name) <= most_edits || (given.size() >= 4 && contains_text(name, given));
}

/// The message for a name that is not among `valid`. It offers the nearest one, if that is near.
template <class Names>
std::string unknown_name(std::string_view what, std::string_view given, const Names& valid) {
  const std::string shown = printable(given.substr(0, 80));
  if (std::begin(valid) == std::end(valid)) return cat("unknown ", what, " \"", shown, "\"; none is valid here");
  const std::string typed = lowercase(shown);
  const auto remoteness = [&](std::string_view name) {
    return std::pair(!is_near_name(typed, lowercase(name)), edit_distance(typed, lowercase(name)));
  };
  const std::string_view nearest = *std::ranges::min_element(valid, {}, remoteness);
  const std::string guess = remoteness(nearest).first ? "." : cat("; did you mean \"", nearest, "\"?");
  return cat("unknown ", what, " \"", shown, '"', guess, " Valid: ", join(valid));
}

}  // namespace stridecheck::detail
