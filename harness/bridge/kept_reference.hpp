#pragma once

#include <cstddef>
#include <deque>
#include <string>
#include <utility>

#include "host.hpp"

namespace stridecheck::program {

/// Asks the reference for training runs, and keeps its latest answers. A rerun asks for the same ones again, and so
/// does a shrink candidate that differs only in the engine's options.
class KeptReference {
 public:
  explicit KeptReference(HostPtr host) : host_(std::move(host)) {}

  [[nodiscard]] detail::HostObservation ask(Json request, const std::string& attached = {}) {
    // The reference reads no other option.
    request["plan"]["options"] = {{"own_optimizer", request["plan"]["options"].contains("own_optimizer")}};
    request["plan"].erase("strategy");
    std::string question = request.dump() + attached;
    for (const Kept& kept : kept_) {
      if (kept.question == question) return kept.answer;
    }
    detail::HostObservation answer = host_->ask_reference(request, attached);
    keep({std::move(question), answer});
    return answer;
  }

 private:
  struct Kept {
    std::string question;
    detail::HostObservation answer;

    [[nodiscard]] std::size_t bytes() const {
      std::size_t sum = question.size();
      for (const auto& [name, tensor] : answer.tensors) sum += tensor.bytes().size();
      return sum;
    }
  };

  /// The last one stays however large it is, since a case needs its first run twice.
  void keep(Kept kept) {
    constexpr std::size_t most_answers = 200;
    constexpr std::size_t most_bytes = std::size_t{256} << 20;
    bytes_ += kept.bytes();
    kept_.push_back(std::move(kept));
    while (kept_.size() > most_answers || (bytes_ > most_bytes && kept_.size() > 1)) {
      bytes_ -= kept_.front().bytes();
      kept_.pop_front();
    }
  }

  HostPtr host_;
  std::deque<Kept> kept_;
  std::size_t bytes_ = 0;
};

}  // namespace stridecheck::program
