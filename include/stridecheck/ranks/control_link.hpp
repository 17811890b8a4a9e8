#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <stridecheck/ranks/channel.hpp>
#include <stridecheck/ranks/collective_log.hpp>
#include <stridecheck/support/json.hpp>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// A rank's second channel, served by its own thread so that it works while the subject is stuck. It answers
/// probes, and keeps this rank's copy of the group's key-value store.
///
/// Every write goes to the driver and comes back to all ranks in one order, so reads are local, and a group
/// meets with no port and no shared file. The link lives as long as its process.
class ControlLink {
 public:
  enum class Write : std::uint8_t { set, add, append, erase, compare_set };
  using Value = std::vector<std::uint8_t>;
  using Table = std::map<std::string, Value>;

  ControlLink(Descriptor socket, std::uint32_t rank) : channel_(std::move(socket)), rank_(rank) {
    std::thread([this] { serve(); }).detach();
  }

  /// `progress` says how far the rank has come in its case. It is called on the link's thread.
  void answer_probes_with(std::function<std::int64_t()> progress) {
    const std::scoped_lock lock(mutex_);
    progress_ = std::move(progress);
  }

  /// Answers a probe that has not been sent, because the process is about to end.
  void send_last_record() {
    const std::scoped_lock lock(mutex_);
    answer({{"probe", 0}, {"with_places", true}});
  }

  /// Returns the key's value just after this write, or for `erase` the value just before.
  std::optional<Value> write(Write kind, const std::string& key, const Value& value, const Value& expected = {}) {
    const std::scoped_lock one_at_a_time(write_mutex_);
    std::string payload;
    Json::to_cbor(Json{kind, Json::binary({key.begin(), key.end()}), Json::binary(value), Json::binary(expected)},
                  payload);
    std::unique_lock lock(mutex_);
    echoed_ = false;
    channel_.send({Message::store_write, 0, rank_, std::move(payload)});
    changed_.wait(lock, [this] { return echoed_; });
    return own_result_;
  }

  /// Calls `read(table)` now and after each write until it returns true. False when the time runs out.
  template <class Read>
  bool read_until(std::chrono::milliseconds timeout, Read read) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, timeout, [&] { return read(std::as_const(table_)); });
  }

 private:
  void serve() {
    while (const auto frame = channel_.receive()) {
      const std::scoped_lock lock(mutex_);
      if (frame->kind == Message::probe) {
        answer(Json::parse(frame->payload));
        continue;
      }
      auto result = apply(Json::from_cbor(frame->payload));
      if (frame->rank == rank_) {
        own_result_ = std::move(result);
        echoed_ = true;
      }
      changed_.notify_all();
    }
  }

  void answer(const Json& probe) {
    const CollectiveRecord record = CollectiveLog::instance().record(probe.at("with_places"));
    // A backend of the subject's own may count its collectives, and yet not be recorded.
    const std::int64_t entered = std::max(record.left_out + std::ssize(record.calls), progress_ ? progress_() : 0);
    Json answer = record;
    answer.update({{"probe", probe.at("probe")}, {"entered", entered}});
    channel_.send({Message::progress, 0, rank_, compact_text(answer)});
  }

  std::optional<Value> apply(const Json& write) {
    const std::string key(write[1].get_binary().begin(), write[1].get_binary().end());
    const Value& value = write[2].get_binary();
    const Value& expected = write[3].get_binary();
    const auto number = [](const Value& digits) {
      return digits.empty() ? 0 : std::stoll(std::string(digits.begin(), digits.end()));
    };
    switch (write[0].get<Write>()) {
      case Write::set: table_[key] = value; break;
      case Write::append: table_[key].insert(table_[key].end(), value.begin(), value.end()); break;
      case Write::add: {
        const std::string sum = std::to_string(number(table_[key]) + number(value));
        table_[key].assign(sum.begin(), sum.end());
        break;
      }
      case Write::erase: {
        auto node = table_.extract(key);
        return node ? std::optional(std::move(node.mapped())) : std::nullopt;
      }
      case Write::compare_set:
        if (!table_.contains(key) && !expected.empty()) return std::nullopt;
        if (table_[key] == expected) table_[key] = value;
        break;
    }
    return table_[key];
  }

  Channel channel_;
  std::uint32_t rank_;
  std::mutex write_mutex_;
  std::mutex mutex_;
  std::condition_variable changed_;
  Table table_;
  bool echoed_ = false;
  std::optional<Value> own_result_;
  std::function<std::int64_t()> progress_;
};

}  // namespace stridecheck::detail
