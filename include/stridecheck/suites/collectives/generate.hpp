#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <stridecheck/layout/draw.hpp>
#include <stridecheck/search/feature.hpp>
#include <stridecheck/suites/collectives/buffers.hpp>
#include <stridecheck/suites/collectives/case.hpp>
#include <stridecheck/suites/collectives/edits.hpp>
#include <stridecheck/suites/collectives/generate_forms.hpp>
#include <stridecheck/suites/collectives/inputs.hpp>
#include <stridecheck/suites/collectives/large.hpp>
#include <stridecheck/support/choices.hpp>
#include <vector>

namespace stridecheck::detail {

inline ReduceOp draw_reduce_op(Choices& choices, Dtype dtype) {
  if (choices.percent(25)) return ReduceOp::sum;
  for (;;) {
    const auto kind = static_cast<ReduceOp::Kind>(choices.between<std::size_t>(0, reduce_op_names.size() - 1));
    if (is_defined_on(kind, dtype))
      return {kind, kind == ReduceOp::premul_sum ? choices.pick({0.5, 0.25, 2.0, -1.0, 3.0, 0.3}) : 1};
  }
}

inline void draw_sizes(Choices& choices, CollectiveCase& call) {
  // A million elements a rank crosses Gloo's 1 MiB segments and NCCL's protocol and chunk limits.
  constexpr std::int64_t most_elements = std::int64_t{1} << 20;
  const int pieces = signature(call.operation).input == Form::tensor ? 1 : call.world;
  call.shape = choices.percent(2) ? draw_large_shape(choices, most_elements / pieces) : draw_small_shape(choices);
  if (!call.shape.empty() && choices.percent(30)) {
    call.splits.resize(static_cast<std::size_t>(split_count(call.operation, call.world)));
    for (std::int64_t& split : call.splits)
      split = choices.between<std::int64_t>(choices.percent(25) ? 0 : 1, call.shape[0] + 1);
  }
  if (pairs_piece_with_whole(call.operation)) {
    call.stacked = choices.percent(25);
    call.in_place = choices.percent(25);
  }
}

/// One of the mistakes that this operation's caller can make.
inline void draw_mistake(Choices& choices, CollectiveCase& call) {
  const Signature forms = signature(call.operation);
  if (element_count(call.shape) == 0) return;
  if (forms.reduces && is_floating(call.dtype) && !is_complex(call.dtype) && choices.percent(50)) {
    call.reduce_op = choices.pick({ReduceOp::band, ReduceOp::bor, ReduceOp::bxor});
  } else if (forms.has_root && call.operation != Operation::send && choices.percent(50)) {
    call.root = call.world;
  } else if (forms.input != Form::tensor) {
    call.extra_piece = true;
  }
}

inline void draw_layouts(Choices& choices, CollectiveCase& call) {
  const std::vector<Buffer> buffers = all_buffers(call);
  const auto awkward = [&](const Buffer& buffer) {
    return draw_awkward_layout(choices, buffer.layout.shape, call.dtype,
                               buffer.writable.empty() ? Access::read : Access::write);
  };
  const int style = choices.between(0, 99);
  if (style < 8) return;
  if (style < 23) {  // All alike, as when every rank runs the same code.
    const Layout common = awkward(choices.pick(buffers));
    for (const Buffer& buffer : buffers) call.layouts[buffer.slot] = common;
  } else if (style < 60) {  // One alone, so that no other argument's check stops the call first.
    const Buffer buffer = choices.pick(buffers);
    call.layouts[buffer.slot] = awkward(buffer);
  } else {
    const int share = choices.pick({30, 60, 100});
    for (const Buffer& buffer : buffers) {
      if (choices.percent(share)) call.layouts[buffer.slot] = awkward(buffer);
    }
  }
}

/// Now and then makes a case one that only the kernels can check. `asked_bytes`, if not 0, is for its largest tensor.
inline void draw_huge_size(Choices& choices, CollectiveCase& call, std::int64_t asked_bytes) {
  constexpr std::int64_t usual_bytes = std::int64_t{64} << 20;
  const bool as_asked = asked_bytes > 0 && choices.percent(10);
  if (!as_asked && !choices.percent(1)) return;
  const std::int64_t bytes = as_asked ? asked_bytes : usual_bytes;
  const int pieces = signature(call.operation).input == Form::tensor ? 1 : call.world;
  const auto most =
      static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(bytes / item_size(call.dtype) / pieces)));
  call.shape = draw_large_shape(choices, most, most / (as_asked ? 2 : 8));
  for (std::int64_t& split : call.splits) split = choices.between(call.shape[0] / 2, call.shape[0]);
  call.timing = {};
  call.sequence = {};
  if (signature(call.operation).reduces) call.full_range = false;
  const auto repair = [&](Trait trait) {
    for (auto& [slot, layout] : call.layouts) layout = repaired(layout, call.dtype, trait);
    normalise_call(call);
  };
  normalise_call(call);
  repair(Trait::overlap);
  if (case_bytes(call) > 3 * bytes * call.world) repair(Trait::gaps);
  if (!kernels_can_check(call)) call.reduce_op = ReduceOp::sum;
  // A float8 sum over many ranks rounds, so the case takes an integer of the same size.
  if (!kernels_can_check(call)) {
    call.dtype = Dtype::uint8;
    normalise_call(call);
  }
}

inline CollectiveCase draw_collective(Choices& choices, Operation operation, int world) {
  CollectiveCase call{.operation = operation, .world = world, .dtype = draw_dtype(choices)};
  draw_sizes(choices, call);
  if (signature(operation).reduces) call.reduce_op = draw_reduce_op(choices, call.dtype);
  if (signature(operation).has_root) call.root = choices.between(0, world - 1);
  if (operation == Operation::send) call.peer = (call.root + choices.between(1, world - 1)) % world;
  call.full_range = choices.percent(30);
  call.exponent = choices.percent(30) ? choices.between(lowest_exponent, highest_exponent) : 0;
  call.seed = choices.word();
  drop_what_has_no_effect(call);
  // A mistake comes on plain layouts, where nothing else gives the subject a reason to reject the call.
  if (choices.percent(2)) {
    draw_mistake(choices, call);
  } else {
    draw_layouts(choices, call);
  }
  normalise_call(call);
  return call;
}

inline CollectiveCase draw_collective(Choices& choices, Operation operation, const DrawRequest& request,
                                      const Abilities& abilities) {
  const CollectiveSpec& spec = abilities.spec;
  std::vector<int> outsiders;
  if (spec.sub_groups && request.world > (operation == Operation::send ? 2 : 1) && choices.percent(5))
    outsiders = draw_outsiders(choices, request.world);
  CollectiveCase call = draw_collective(choices, operation, request.world - static_cast<int>(outsiders.size()));
  call.outsiders = std::move(outsiders);
  call.sequence = draw_sequence(choices, operation, abilities);
  const bool is_on_gpus = request.device == Device::cuda && has_cpp_ranks(request.declared);
  if (is_on_gpus) call.timing = draw_timing(choices, call.world);
  restrict_to(spec, choices, call);
  if (is_on_gpus && DeviceChecks::make != nullptr && !contains(spec.lacks, "large"))
    draw_huge_size(choices, call, request.large_bytes);
  return call;
}

}  // namespace stridecheck::detail
