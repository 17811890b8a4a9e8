#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <stridecheck/layout/layout_json.hpp>
#include <stridecheck/layout/record.hpp>
#include <stridecheck/suites/collectives/buffers.hpp>
#include <stridecheck/suites/collectives/case.hpp>
#include <stridecheck/suites/collectives/edits.hpp>
#include <stridecheck/suites/collectives/inputs.hpp>
#include <stridecheck/support/device.hpp>
#include <stridecheck/support/json.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

/// The key, if it is there. An error if it is there and means nothing for this case.
inline std::optional<Field> find_if_meant(const Field& field, const std::string& key, bool meant,
                                          const CollectiveCase& call) {
  auto found = field.find(key);
  if (found && !meant) found->fail(cat("this means nothing for this ", name(call.operation), " case; remove it"));
  return found;
}

inline void read_reduction(const Field& field, CollectiveCase& call) {
  if (const auto op = find_if_meant(field, "reduce_op", signature(call.operation).reduces, call)) {
    call.reduce_op = op->choice<ReduceOp::Kind>("reduce op", reduce_op_names);
    const bool must_be_rejected = call.reduce_op.is_bitwise() && !is_complex(call.dtype);
    if (!is_defined_on(call.reduce_op, call.dtype) && !must_be_rejected) {
      op->fail(cat("c10d defines no ", name(call.reduce_op), " of ", name(call.dtype), "; change one of the two"));
    }
  }
  if (const auto factor = find_if_meant(field, "factor", call.reduce_op.kind == ReduceOp::premul_sum, call)) {
    call.reduce_op.factor = factor->number();
    const double size = std::abs(call.reduce_op.factor);
    if (size > largest_factor || size < 1 / largest_factor) factor->fail("expected a magnitude from 0.25 to 4");
  }
}

inline void read_ranks(const Field& field, CollectiveCase& call) {
  const bool sends = call.operation == Operation::send;
  if (const auto world = field.find("world")) call.world = world->integer(sends ? 2 : 1, max_world);
  if (const auto root = find_if_meant(field, "root", signature(call.operation).has_root, call)) {
    call.root = root->integer(0, sends ? call.world - 1 : call.world);
  }
  if (sends) call.peer = (call.root + 1) % call.world;
  if (const auto peer = find_if_meant(field, "peer", sends, call)) {
    call.peer = peer->integer(0, call.world - 1);
    if (call.peer == call.root) peer->fail("the receiver is the sender; choose another rank");
  }
}

inline void read_sizes(const Field& field, CollectiveCase& call) {
  call.shape = read_shape(field.at("shape"));
  const int count = split_count(call.operation, call.world);
  if (const auto splits = find_if_meant(field, "splits", count > 0 && !call.shape.empty(), call)) {
    call.splits = splits->integers(0, max_extent);
    if (std::ssize(call.splits) != count)
      splits->fail(cat("expected ", count, " sizes for ", counted(call.world, "rank")));
    Shape largest = call.shape;
    largest[0] = std::ranges::max(call.splits);
    read_shape({Json(largest), "case.splits"});
  }
  const auto flag = [&](const std::string& key, bool meant) {
    return field.flag(key) && find_if_meant(field, key, meant, call);
  };
  call.stacked = flag("stacked", pairs_piece_with_whole(call.operation));
  call.in_place = flag("in_place", pairs_piece_with_whole(call.operation));
  call.extra_piece =
      flag("extra_piece", signature(call.operation).input != Form::tensor && !call.in_place && call.splits.empty());
}

inline void read_manner(const Field& field, CollectiveCase& call) {
  if (const auto timing = field.find("timing")) {
    call.timing = read_value<Timing>(*timing);
    if (call.timing.late_rank >= call.world) timing->fail(cat("late_rank must be below ", call.world));
  }
  if (const auto settings = field.find("settings")) {
    settings->require_object();
    for (const auto& item : settings->json().items())
      call.settings[item.key()] = lowercase(settings->at(item.key()).text());
  }
}

inline void read_outsiders(const Field& field, CollectiveCase& call) {
  const auto listed = field.items();
  const int processes = call.world + static_cast<int>(std::min<std::size_t>(listed.size(), max_world));
  if (processes > max_world) field.fail(cat("with the world, there may be ", max_world, " ranks"));
  for (const Field& item : listed) call.outsiders.push_back(item.integer(0, processes - 1));
  std::ranges::sort(call.outsiders);
  if (std::ranges::adjacent_find(call.outsiders) != call.outsiders.end()) field.fail("a rank is there twice");
}

inline void read_sequence(const Field& field, CollectiveCase& call) {
  constexpr std::size_t most_calls = 8;
  using enum Sequence::Mode;
  const Sequence& sequence = call.sequence = read_value<Sequence>(field);
  if (sequence.calls() > most_calls) field.fail(cat("a sequence has at most ", most_calls, " calls"));
  if (sequence.mode == blocking && sequence != Sequence{}) field.fail("set \"mode\" to coalesced or asynchronous");
  if (sequence.waits != Sequence::Waits::in_order && (sequence.mode == coalesced || sequence.calls() == 1))
    field.fail("there is only one wait; remove \"waits\"");
  for (const CollectiveCase& each : calls_of(call)) {
    if (sequence.mode == coalesced && (each.operation != call.operation || !can_coalesce(each.operation)))
      field.fail("coalesced calls are all all_reduce, all all_gather_into_tensor, or all reduce_scatter_tensor");
    if (sequence.mode == asynchronous && each.operation == Operation::send)
      field.fail("a send beside other calls may deadlock by design; choose another operation");
  }
}

inline void read_slot_layout(const Field& entry, const std::vector<Buffer>& buffers, CollectiveCase& call) {
  entry.allow_only({"rank", "argument", "index", "strides", "offset", "conjugate", "negative"});
  Slot slot{entry.at("rank").integer(0, call.world - 1)};
  if (const auto argument = entry.find("argument"))
    slot.argument = argument->choice<Argument>("argument", argument_names);
  if (const auto index = entry.find("index")) slot.index = index->integer(0, call.world);
  const auto buffer = std::ranges::find(buffers, slot, &Buffer::slot);
  if (buffer == buffers.end()) {
    std::vector<std::string> passed;
    for (const Buffer& other : buffers) {
      if (other.slot.rank == slot.rank) passed.push_back(argument_text(call, other.slot));
    }
    entry.fail(
        cat("rank ", slot.rank, " has no such tensor; set \"argument\" and \"index\" to one of ", bracketed(passed)));
  }
  const Layout layout = read_view(entry, buffer->layout.shape);
  require_usable(entry, layout, call.dtype, !buffer->writable.empty());
  if (!call.layouts.emplace(slot, layout).second) entry.fail("this tensor has a layout already; merge the two entries");
}

inline Json collective_json(const CollectiveCase& call) {
  Json json{
      {"operation", name(call.operation)}, {"world", call.world}, {"dtype", name(call.dtype)}, {"shape", call.shape}};
  if (call.reduce_op.kind != ReduceOp::sum) json["reduce_op"] = name(call.reduce_op);
  if (call.reduce_op.kind == ReduceOp::premul_sum) json["factor"] = call.reduce_op.factor;
  if (call.root != 0) json["root"] = call.root;
  if (call.operation == Operation::send) json["peer"] = call.peer;
  if (!call.splits.empty()) json["splits"] = call.splits;
  if (call.stacked) json["stacked"] = true;
  if (call.in_place) json["in_place"] = true;
  if (call.extra_piece) json["extra_piece"] = true;
  if (call.full_range) json["full_range"] = true;
  if (call.exponent != 0) json["exponent"] = call.exponent;
  if (call.seed != 0) json["seed"] = call.seed;
  if (call.timing != Timing{}) json["timing"] = write_value(call.timing);
  if (!call.settings.empty()) json["settings"] = call.settings;
  if (call.sequence != Sequence{}) json["sequence"] = write_value(call.sequence);
  if (!call.outsiders.empty()) json["outsiders"] = call.outsiders;
  for (const auto& [slot, layout] : call.layouts) {
    Json entry{{"rank", slot.rank}};
    if (slot.argument != Argument::tensor) entry["argument"] = argument_names[static_cast<std::size_t>(slot.argument)];
    if (form_of(call, slot.argument) == Form::list) entry["index"] = slot.index;
    write_view(entry, layout);
    json["layouts"].push_back(std::move(entry));
  }
  return json;
}

inline CollectiveCase read_collective(const Json& json) {
  const Field field(json, "case");
  field.allow_only({"operation", "world",   "dtype",   "shape",    "reduce_op",   "factor",     "root",
                    "peer",      "splits",  "stacked", "in_place", "extra_piece", "full_range", "exponent",
                    "seed",      "layouts", "timing",  "settings", "sequence",    "outsiders"});
  CollectiveCase call{.operation = field.at("operation").choice<Operation>("operation", operation_names)};
  if (const auto dtype = field.find("dtype")) call.dtype = read_dtype(*dtype);
  read_ranks(field, call);
  read_sizes(field, call);
  read_reduction(field, call);
  call.full_range = field.flag("full_range");
  if (const auto exponent = field.find("exponent"))
    call.exponent = exponent->integer(lowest_exponent, highest_exponent);
  if (const auto seed = field.find("seed"))
    call.seed = seed->integer<std::uint32_t>(0, std::numeric_limits<std::uint32_t>::max());
  read_manner(field, call);
  if (const auto outsiders = field.find("outsiders")) read_outsiders(*outsiders, call);
  if (const auto sequence = field.find("sequence")) read_sequence(*sequence, call);
  drop_what_has_no_effect(call);
  if (const auto layouts = field.find("layouts")) {
    const auto buffers = all_buffers(call);
    for (const Field& entry : layouts->items()) read_slot_layout(entry, buffers, call);
  }
  return call;
}

}  // namespace stridecheck::detail
