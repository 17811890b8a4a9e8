#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <stridecheck/ranks/control_link.hpp>
#include <stridecheck/support/text.hpp>
#include <stridecheck/tensor/libtorch.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

/// c10d's rendezvous store, over the rank's link to the driver.
class LinkStore : public c10d::Store {
 public:
  using Value = ControlLink::Value;
  using Write = ControlLink::Write;
  using Table = ControlLink::Table;
  using c10d::Store::compareSet;
  using c10d::Store::set;

  explicit LinkStore(ControlLink& link) : link_(&link) {}

  c10::intrusive_ptr<c10d::Store> clone() override { return c10::make_intrusive<LinkStore>(*link_); }

  void set(const std::string& key, const Value& value) override { link_->write(Write::set, key, value); }
  void append(const std::string& key, const Value& value) override { link_->write(Write::append, key, value); }
  bool deleteKey(const std::string& key) override { return link_->write(Write::erase, key, {}).has_value(); }

  Value compareSet(const std::string& key, const Value& expected, const Value& value) override {
    return link_->write(Write::compare_set, key, value, expected).value_or(expected);
  }

  std::int64_t add(const std::string& key, std::int64_t amount) override {
    const std::string digits = std::to_string(amount);
    const Value sum = link_->write(Write::add, key, {digits.begin(), digits.end()}).value_or(Value{});
    return std::stoll(std::string(sum.begin(), sum.end()));
  }

  Value get(const std::string& key) override {
    Value value;
    const bool found = link_->read_until(usable(timeout_), [&](const Table& table) {
      if (table.contains(key)) value = table.at(key);
      return table.contains(key);
    });
    TORCH_CHECK(found, "timed out waiting for the store key ", key);
    return value;
  }

  bool check(const std::vector<std::string>& keys) override {
    return arrive_within(keys, std::chrono::milliseconds(0));
  }
  void wait(const std::vector<std::string>& keys) override { wait(keys, timeout_); }

  void wait(const std::vector<std::string>& keys, const std::chrono::milliseconds& timeout) override {
    TORCH_CHECK(arrive_within(keys, usable(timeout)), "timed out waiting for the store keys ", join(keys));
  }

  std::int64_t getNumKeys() override {
    std::int64_t count = 0;
    link_->read_until({}, [&](const Table& table) {
      count = std::ssize(table);
      return true;
    });
    return count;
  }

 private:
  static std::chrono::milliseconds usable(std::chrono::milliseconds timeout) {
    return timeout == kNoTimeout ? std::chrono::hours(24) : timeout;
  }

  bool arrive_within(const std::vector<std::string>& keys, std::chrono::milliseconds timeout) {
    return link_->read_until(timeout, [&](const Table& table) {
      return std::ranges::all_of(keys, [&](const std::string& key) { return table.contains(key); });
    });
  }

  ControlLink* link_;
};

}  // namespace stridecheck::detail
