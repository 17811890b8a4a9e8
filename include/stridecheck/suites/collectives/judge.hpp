#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <stridecheck/judge/judge.hpp>
#include <stridecheck/layout/storage_map.hpp>
#include <stridecheck/search/verdict.hpp>
#include <stridecheck/suites/collectives/buffers.hpp>
#include <stridecheck/suites/collectives/reference.hpp>
#include <string>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// Checks the storages that the ranks sent back for stray writes, and has the judge compare the results in them.
class StorageCheck {
 public:
  StorageCheck(const CollectiveCase& call, std::string label, const HostObservations& observations)
      : call_(call), label_(std::move(label)), observations_(observations), judge_({}, observations) {}

  Outcome run(const CollectiveReference& reference) {
    for (std::size_t rank = 0; rank < observations_.size(); ++rank) {
      const auto& observation = observations_[rank];
      if (!observation) continue;
      for (const BufferReference& buffer : reference.of_rank(rank)) inspect(buffer, *observation);
    }
    if (corruption_) return *corruption_;
    return mismatch_.value_or(judge_.outcome());
  }

 private:
  void inspect(const BufferReference& reference, const HostObservation& observation) {
    const Buffer& buffer = reference.buffer;
    const std::string argument = label_ + argument_text(call_, buffer.slot);
    const ByteView storage = observation.tensors.at(argument).bytes();
    if (storage.size() != reference.before.bytes().size()) throw Error("a rank sent a storage of another size");
    const auto record = [&](Verdict verdict, const std::string& problem, std::vector<std::string> details) {
      auto& first = verdict == Verdict::corruption ? corruption_ : mismatch_;
      if (!first)
        first = Outcome{verdict, buffer.slot.rank, cat("rank ", buffer.slot.rank, ", ", argument, ": ", problem),
                        std::move(details)};
    };

    const auto stray = reference.before.stray_writes(storage, buffer.writable);
    Comparison comparison;
    HostTensor got;
    if (reference.after) {
      got = elements_of(reference.before, storage);
      if (got.elements() != reference.after->value.elements()) got = got.part(buffer.writable.begin, call_.shape);
      comparison = judge_.compare(got, *reference.after);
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
  const HostObservations& observations_;
  Judge judge_;
  HostTensor first_result_;
  std::optional<Outcome> corruption_;
  std::optional<Outcome> mismatch_;
};

/// The first corruption in any of the calls, else the first mismatch, else what came of the case's own call.
inline Outcome judge_calls(const Sequence& sequence, const std::vector<CollectiveReference>& references,
                           const HostObservations& observations) {
  std::vector<Outcome> outcomes;
  for (const CollectiveReference& reference : references) {
    StorageCheck check(reference.call(), call_label(sequence, outcomes.size()), observations);
    outcomes.push_back(check.run(reference));
  }
  for (const Verdict verdict : {Verdict::corruption, Verdict::mismatch}) {
    if (const auto first = std::ranges::find(outcomes, verdict, &Outcome::verdict); first != outcomes.end())
      return *first;
  }
  return outcomes[sequence.before.size()];
}

/// For a case that the ranks' kernels have checked.
inline Outcome judge_summaries(const HostObservations& observations) {
  for (const Verdict verdict : {Verdict::corruption, Verdict::mismatch}) {
    for (int rank = 0; const auto& observation : observations) {
      const std::string problem = observation ? observation->notes.value(std::string(name(verdict)), "") : "";
      if (!problem.empty()) return {verdict, rank, cat("rank ", rank, ", ", problem)};
      ++rank;
    }
  }
  return {.exact = true};
}

}  // namespace stridecheck::detail
