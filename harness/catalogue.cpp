#include "catalogue.hpp"

#include <algorithm>
#include <iterator>
#include <set>
#include <stridecheck/support/error.hpp>
#include <stridecheck/support/text.hpp>

#include "bridge/subjects.hpp"
#include "machine.hpp"

namespace stridecheck::program {
namespace {

std::string checked_name(std::string_view what, const std::string& name, const std::vector<Described>& known) {
  std::vector<std::string_view> valid(known.size());
  std::ranges::transform(known, valid.begin(), &Described::name);
  if (!detail::contains(valid, detail::lowercase(name))) throw Error(detail::unknown_name(what, name, valid));
  return detail::lowercase(name);
}

void require_used(const Entries& entries, const std::vector<std::string>& names, std::string Entry::* member,
                  std::string_view partner) {
  for (const std::string& name : names) {
    if (std::ranges::find(entries, name, member) != entries.end()) continue;
    throw Error(detail::cat(name, " goes with none of the chosen ", partner, "; `stridecheck list` shows which do"));
  }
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
      {"model", "your own model, from --model, under generated engine options and schedules"},
  };
  return all;
}

const std::vector<Described>& subjects() {
  static const std::vector<std::string_view> training{"sharding",  "offload",    "loss-scaling",
                                                      "embedding", "checkpoint", "model"};
  static const std::vector<Described> all{
      {"gloo", "PyTorch's ProcessGroupGloo, on the CPU"},
      {"nccl", "PyTorch's ProcessGroupNCCL, on GPUs"},
      {"nccl-raw", "NCCL's own API on pointers, on GPUs: groups, split communicators, graphs, each algorithm"},
      {"safe", "<stridecheck/safe.hpp> over either: the remedy, and the control that must pass"},
      {"libtorch", "a small sharded trainer on LibTorch's own parts, over either: the control for training"},
      {"ddp", "PyTorch's DistributedDataParallel, with GradScaler", training},
      {"fsdp2", "PyTorch's fully_shard, with mixed precision, CPU offload and distributed checkpoints", training},
      {"tensor-parallel", "PyTorch's row- and column-wise embeddings, and loss_parallel", {"embedding"}},
      {"deepspeed", "DeepSpeed's engine, ZeRO stages 0 to 3", training},
  };
  return all;
}

bool runs_in_python(const std::string& subject) {
  const auto built_in = std::ranges::find(subjects(), subject, &Described::name);
  return built_in == subjects().end() ? is_own_python(subject) : !built_in->python_suites.empty();
}

std::string checked_subject(const std::string& subject) {
  if (subject == "python:") throw Error("the subject python: names nothing; write python:MODULE or python:FILE.py");
  if (subject.ends_with(".py") && !is_own_python(subject)) throw Error("write a Python subject as python:" + subject);
  return is_own_python(subject) ? subject : checked_name("subject", subject, subjects());
}

void require_readable(const detail::StoredCase& stored) {
  const Entries entries = detail::same_name(stored.suite, "collectives") ? collectives_entries() : training_entries();
  const auto entry = std::ranges::find(entries, detail::lowercase(stored.suite), &Entry::suite);
  if (entry != entries.end()) entry->read(stored);
}

Entries Catalogue::select(std::vector<std::string> suite_names, std::vector<std::string> subject_names, Device device) {
  for (std::string& name : suite_names) name = checked_name("suite", name, suites());
  for (std::string& name : subject_names) name = checked_subject(name);
  const bool has_model = !python_.model.empty();
  if (has_model && (subject_names.empty() || !std::ranges::all_of(subject_names, runs_in_python)))
    throw Error("--model needs an engine in Python; add --subject deepspeed, ddp, fsdp2 or python:FILE.py");
  if (!has_model && detail::contains(suite_names, "model"))
    throw Error("the suite model needs --model FILE.py:FUNCTION");
  if (!python_.config.empty() && !detail::contains(subject_names, "deepspeed"))
    throw Error("--config is DeepSpeed's; add --subject deepspeed");

  Entries entries = collectives_entries();
  std::ranges::move(training_entries(), std::back_inserter(entries));
  for (const std::string& subject : std::set(subject_names.begin(), subject_names.end())) {
    if (runs_in_python(subject)) std::ranges::copy(started(subject, device, suite_names), std::back_inserter(entries));
  }
  if (has_model) suite_names.clear();
  std::erase_if(entries, [&](const Entry& entry) {
    if (!suite_names.empty() && !detail::contains(suite_names, entry.suite)) return true;
    return subject_names.empty() ? !entry.by_default || entry.device.value_or(device) != device
                                 : !detail::contains(subject_names, entry.subject);
  });
  require_used(entries, suite_names, &Entry::suite, "subjects");
  require_used(entries, subject_names, &Entry::subject, "suites");
  return entries;
}

const Entries& Catalogue::started(const std::string& subject, Device device,
                                  const std::vector<std::string>& suite_names) {
  const std::pair key(subject, device);
  if (started_.contains(key)) return started_[key];
  if (const Machine machine = inspect_machine(); device == Device::cuda && machine.gpus == 0)
    throw Error(detail::cat(subject, " needs a GPU here, but ", machine.why_no_gpu));
  return started_[key] = python_entries(subject, device, python_, suite_names);
}

}  // namespace stridecheck::program
