#include "catalogue.hpp"

#include <algorithm>
#include <iterator>
#include <stridecheck/support/error.hpp>
#include <stridecheck/support/text.hpp>

namespace stridecheck::program {
namespace {

std::vector<std::string> checked_names(std::string_view what, std::vector<std::string> given,
                                       const std::vector<Described>& known) {
  std::vector<std::string_view> valid(known.size());
  std::ranges::transform(known, valid.begin(), &Described::name);
  for (std::string& name : given) {
    if (!detail::contains(valid, detail::lowercase(name))) throw Error(detail::unknown_name(what, name, valid));
    name = detail::lowercase(name);
  }
  return given;
}

}  // namespace

const std::vector<Described>& suites() {
  static const std::vector<Described> all{
      {"collectives", "twelve operations on generated layouts, dtypes and reductions"},
      {"sharding", "flatten, pad, partition and gather; training across stages and bucket sizes"},
      {"offload", "device to host to file and back; training with the optimizer on the host"},
      {"loss-scaling", "the scaler's state machine; training through overflows and clipping"},
      {"embedding", "sharded lookup, its gradient and cross entropy; training with tables and tied heads"},
      {"checkpoint", "save and load, also at another world size; a resumed run equals the unbroken one"},
  };
  return all;
}

const std::vector<Described>& subjects() {
  static const std::vector<Described> all{
      {"gloo", "PyTorch's ProcessGroupGloo, on the CPU"},
      {"nccl", "PyTorch's ProcessGroupNCCL, on GPUs"},
      {"safe", "<stridecheck/safe.hpp> over either: the remedy, and the control that must pass"},
      {"libtorch", "a small sharded trainer on LibTorch's own parts, over either: the control for training"},
  };
  return all;
}

Entries all_entries() {
  Entries entries = collectives_entries();
  std::ranges::move(training_entries(), std::back_inserter(entries));
  return entries;
}

Entries select_entries(const std::vector<std::string>& suite_names, const std::vector<std::string>& subject_names,
                       Device device) {
  const auto wanted_suites = checked_names("suite", suite_names, suites());
  const auto wanted_subjects = checked_names("subject", subject_names, subjects());
  Entries entries = all_entries();
  std::erase_if(entries, [&](const Entry& entry) {
    if (!wanted_suites.empty() && !detail::contains(wanted_suites, entry.suite)) return true;
    return wanted_subjects.empty() ? entry.device.value_or(device) != device
                                   : !detail::contains(wanted_subjects, entry.subject);
  });
  const auto require_used = [&](const std::vector<std::string>& names, std::string Entry::* member,
                                std::string_view partner) {
    for (const std::string& name : names) {
      if (std::ranges::find(entries, name, member) != entries.end()) continue;
      throw Error(detail::cat(name, " goes with none of the chosen ", partner, "; `stridecheck list` shows which do"));
    }
  };
  require_used(wanted_suites, &Entry::suite, "subjects");
  require_used(wanted_subjects, &Entry::subject, "suites");
  return entries;
}

}  // namespace stridecheck::program
