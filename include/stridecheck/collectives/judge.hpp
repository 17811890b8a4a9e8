#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <stridecheck/collectives/buffers.hpp>
#include <stridecheck/collectives/reference.hpp>
#include <stridecheck/layout/storage_map.hpp>
#include <stridecheck/search/verdict.hpp>
#include <stridecheck/tensor/compare_observations.hpp>
#include <stridecheck/tensor/observation.hpp>
#include <string>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// Judges the storages that the ranks sent back: guards, inputs, results, and agreement between ranks.
class CollectiveJudge {
 public:
  CollectiveJudge(const CollectiveCase& call, std::string label) : call_(call), label_(std::move(label)) {}

  Outcome judge(const CollectiveReference& reference, const Observations& observations) {
    for (std::size_t rank = 0; rank < observations.size(); ++rank) {
      const auto& observation = observations[rank];
      if (!observation) continue;
      for (const BufferReference& buffer : reference.of_rank(rank)) inspect(buffer, *observation);
    }
    if (corruption_) return *corruption_;
    return mismatch_.value_or(evidence_.outcome());
  }

 private:
  void inspect(const BufferReference& reference, const Observation& observation) {
    const Buffer& buffer = reference.buffer;
    const std::string argument = label_ + argument_text(call_, buffer.slot);
    const ByteView storage = bytes_of(observation.tensors.at(argument));
    const auto record = [&](Verdict verdict, const std::string& problem, std::vector<std::string> details) {
      auto& first = verdict == Verdict::corruption ? corruption_ : mismatch_;
      if (!first)
        first = Outcome{verdict, buffer.slot.rank, cat("rank ", buffer.slot.rank, ", ", argument, ": ", problem),
                        std::move(details)};
    };

    const auto stray = reference.before.stray_writes(storage, buffer.writable);
    Comparison comparison;
    at::Tensor got;
    if (reference.after) {
      got = elements_of(reference.before, storage);
      if (got.numel() != reference.after->value.numel())
        got = got.flatten().slice(0, buffer.writable.begin, buffer.writable.end).view(call_.shape);
      comparison = compare_elements(got, *reference.after);
      evidence_.add(*reference.after, comparison);
    }
    if (stray.empty() && comparison.wrong.empty()) {
      if (observation.notes.contains(argument)) record(Verdict::mismatch, observation.notes[argument], {});
      if (call_.operation != Operation::all_reduce || !got.defined()) return;
      // Each rank may be within the bound and still differ from the others, and replicas would then drift apart.
      if (!first_result_.defined()) first_result_ = got;
      comparison = compare_elements(got, {first_result_});
      if (!comparison.wrong.empty())
        record(Verdict::mismatch, "the ranks disagree; \"expected\" is a lower rank's value", comparison.lines);
      return;
    }

    std::vector<std::string> details = describe_stray_writes(reference.before, storage, stray);
    details.insert(details.end(), comparison.lines.begin(), comparison.lines.end());
    for (std::int64_t& index : comparison.wrong) index += buffer.writable.begin;
    details.push_back(storage_map(reference.before, comparison.wrong, stray));
    if (stray.empty()) {
      record(Verdict::mismatch, wrong_count_text(comparison, got), std::move(details));
    } else {
      record(Verdict::corruption, counted(stray.size(), "write") + " where none may be", std::move(details));
    }
  }

  const CollectiveCase& call_;
  std::string label_;
  Evidence evidence_;
  at::Tensor first_result_;
  std::optional<Outcome> corruption_;
  std::optional<Outcome> mismatch_;
};

/// The first corruption in any of the calls, else the first mismatch, else what came of the case's own call.
inline Outcome judge_calls(const Sequence& sequence, const std::vector<CollectiveReference>& references,
                           const Observations& observations) {
  std::vector<Outcome> outcomes;
  for (const CollectiveReference& reference : references) {
    CollectiveJudge judge(reference.call(), call_label(sequence, outcomes.size()));
    outcomes.push_back(judge.judge(reference, observations));
  }
  for (const Verdict verdict : {Verdict::corruption, Verdict::mismatch}) {
    if (const auto first = std::ranges::find(outcomes, verdict, &Outcome::verdict); first != outcomes.end())
      return *first;
  }
  return outcomes[sequence.before.size()];
}

}  // namespace stridecheck::detail
