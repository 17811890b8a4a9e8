#pragma once

#include <iomanip>
#include <set>
#include <stridecheck/layout/traits.hpp>
#include <stridecheck/suites/collectives/buffers.hpp>
#include <stridecheck/suites/collectives/case.hpp>
#include <stridecheck/suites/collectives/features.hpp>
#include <stridecheck/support/text.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

inline std::string call_text(const CollectiveCase& call) {
  std::vector<std::string> arguments;
  if (signature(call.operation).reduces) arguments.emplace_back(name(call.reduce_op));
  if (call.reduce_op.kind == ReduceOp::premul_sum) arguments.push_back(cat("factor ", call.reduce_op.factor));
  if (call.operation == Operation::send) {
    arguments.push_back(cat("from ", call.root, " to ", call.peer));
  } else if (signature(call.operation).has_root) {
    arguments.push_back(cat("root ", call.root));
  }
  if (!call.splits.empty()) arguments.push_back("splits " + bracketed(call.splits));
  if (call.in_place) arguments.emplace_back("in place");
  for (const auto& [setting, value] : call.settings) arguments.push_back(cat(setting, ' ', value));
  return cat(name(call.operation), '(', join(arguments), ") on ", counted(call.world, "rank"), ", ", name(call.dtype),
             ", ", call.full_range ? "full-range values" : "exact values");
}

/// The call, then each tensor. In a long case the contiguous ones are only counted.
inline std::vector<std::string> describe_collective(const CollectiveCase& call) {
  constexpr std::size_t most_listed = 6;
  const std::vector<Buffer> buffers = all_buffers(call);
  const bool list_all = buffers.size() <= most_listed;
  std::vector<std::string> lines{call_text(call)};
  if (call.timing != Timing{}) lines.push_back("timing " + compact_text(write_value(call.timing)));
  if (call.sequence != Sequence{}) lines.push_back("sequence " + compact_text(write_every_member(call.sequence)));
  if (!call.outsiders.empty()) {
    lines.push_back(cat("in the sub-group ", bracketed(members_of(call)), " of ", process_count(call),
                        " ranks; a tensor's rank counts within it"));
  }
  for (const Buffer& buffer : buffers) {
    if (!list_all && !call.layouts.contains(buffer.slot)) continue;
    lines.push_back(cat("rank ", buffer.slot.rank, "  ", std::left, std::setw(10), argument_text(call, buffer.slot),
                        buffer.layout));
  }
  if (!list_all && buffers.size() > call.layouts.size()) {
    lines.push_back(cat(counted(buffers.size() - call.layouts.size(), "contiguous tensor"), ", in pieces of shape ",
                        bracketed(call.shape)));
  }
  return lines;
}

inline std::vector<std::string> collective_labels(const CollectiveCase& call) {
  std::set<std::string> labels{"dtypes/" + std::string(name(call.dtype)),
                               "shapes/" + std::to_string(call.shape.size()) + "-d",
                               call.full_range ? "values/full_range" : "values/exact"};
  const auto note = [&](bool present, const char* label) {
    if (present) labels.insert(label);
  };
  if (signature(call.operation).reduces) labels.insert("reductions/" + std::string(name(call.reduce_op)));
  note(call.layouts.empty(), "layouts/contiguous");
  for (const auto& [slot, layout] : call.layouts) {
    for (const std::string& label : layout_labels(layout, call.dtype)) labels.insert("layouts/" + label);
  }
  note(element_count(call.shape) == 0, "shapes/empty");
  note(element_count(call.shape) > most_small_elements, "shapes/large");
  const std::int64_t largest = largest_tensor(call);
  note(largest > std::int64_t{1} << 21, "shapes/huge");
  note(largest > std::int64_t{1} << 31, "shapes/past_2^31");
  note(!call.splits.empty(), "forms/uneven");
  note(call.stacked, "forms/stacked");
  note(call.in_place, "forms/in_place");
  note(!call.outsiders.empty(), "forms/sub_group");
  note(call.sequence.mode == Sequence::Mode::coalesced, "forms/coalesced");
  note(call.sequence.mode == Sequence::Mode::asynchronous, "forms/asynchronous");
  note(call.sequence.waits != Sequence::Waits::in_order, "forms/out_of_order");
  for (const std::string& feature : timing_names(call)) labels.insert("timing/" + feature);
  for (const auto& [setting, value] : call.settings) labels.insert(cat("settings/", setting, '=', value));
  return {labels.begin(), labels.end()};
}

}  // namespace stridecheck::detail
