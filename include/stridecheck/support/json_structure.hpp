#pragma once

#include <cstddef>
#include <set>
#include <stridecheck/support/error.hpp>
#include <stridecheck/support/json.hpp>
#include <stridecheck/support/text.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace stridecheck::detail {

/// Reads JSON or CBOR without keeping it, and refuses what the parser would choke on or silently drop.
class StructureCheck : public nlohmann::json_sax<Json> {
 public:
  static constexpr std::size_t max_nesting = 32;
  static constexpr std::size_t max_values = 250'000;

  /// Leaves syntax errors to the parser.
  static void of(std::string_view bytes, Json::input_format_t format) {
    StructureCheck check;
    Json::sax_parse(bytes, &check, format, /*strict=*/true, /*ignore_comments=*/true);
  }

  bool null() override { return count(); }
  bool boolean(bool /*value*/) override { return count(); }
  bool number_integer(number_integer_t /*value*/) override { return count(); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return count(); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return count(); }
  bool string(string_t& /*value*/) override { return count(); }
  bool binary(binary_t& /*value*/) override { return count(); }
  bool start_object(std::size_t /*size*/) override { return open(); }
  bool start_array(std::size_t /*size*/) override { return open(); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }
  bool parse_error(std::size_t /*at*/, const std::string& /*token*/, const Json::exception& /*error*/) override {
    return false;
  }

  bool key(string_t& name) override {
    if (keys_.back().insert(name).second) return true;
    throw Error(cat("the key \"", printable(name.substr(0, 80)), "\" is twice in one object; keep one"));
  }

 private:
  bool count() {
    if (++values_ > max_values) throw Error(cat("more than ", max_values, " values; split the file"));
    return true;
  }

  bool open() {
    if (keys_.size() == max_nesting) throw Error(cat("nested deeper than ", max_nesting, " levels"));
    keys_.emplace_back();
    return count();
  }

  bool close() {
    keys_.pop_back();
    return true;
  }

  std::vector<std::set<std::string>> keys_;
  std::size_t values_ = 0;
};

}  // namespace stridecheck::detail
