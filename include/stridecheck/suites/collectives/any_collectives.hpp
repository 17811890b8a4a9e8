#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <stridecheck/suites/collectives/case.hpp>
#include <stridecheck/suites/collectives/concepts.hpp>
#include <stridecheck/suites/collectives/spec.hpp>
#include <stridecheck/tensor/subject.hpp>
#include <vector>

namespace stridecheck::detail {

/// What one rank passes to one call.
struct CallArguments {
  Operation operation;
  ReduceOp op;
  int rank;
  int root;
  int peer;
  Tensors inputs{};  ///< It also holds the one tensor of an operation that works in place.
  Tensors outputs{};
  Splits input_splits{};
  Splits output_splits{};
};

/// A subject of the collectives suite, of any type. It is asked only for the calls that it has.
class AnyCollectives {
 public:
  AnyCollectives() = default;
  AnyCollectives(const AnyCollectives&) = delete;
  AnyCollectives& operator=(const AnyCollectives&) = delete;
  virtual ~AnyCollectives() = default;

  virtual void use_settings(const CallSettings& settings) = 0;
  virtual void call(CallArguments& arguments) = 0;
  /// The arguments hold one input, and perhaps one output, for each of the calls.
  virtual void call_coalesced(CallArguments& arguments) = 0;
  /// Makes the call without waiting, and returns what waits for it.
  virtual std::function<void()> start(CallArguments& arguments) = 0;
};

/// `Held` is `S` to own the subject, or `S&` to refer to one.
template <class S, class Held = S>
class TypedCollectives final : public AnyCollectives {
 public:
  explicit TypedCollectives(Rank& rank) : subject_(make_subject<S>(rank)) {}
  explicit TypedCollectives(S* subject) : subject_(*subject) {}

  static std::unique_ptr<AnyCollectives> make(Rank& rank) { return std::make_unique<TypedCollectives>(rank); }

  void use_settings([[maybe_unused]] const CallSettings& settings) override {
    if constexpr (requires { subject_.use_settings(settings); }) subject_.use_settings(settings);
  }

  // NOLINTNEXTLINE(readability-function-cognitive-complexity): it is a table, with one row for each operation
  void call(CallArguments& arguments) override {
    using enum Operation;
    [[maybe_unused]] auto& [operation, op, rank, root, peer, inputs, outputs, input_splits, output_splits] = arguments;
    // clang-format off
    if constexpr (HasBroadcast<S>) if (operation == broadcast) subject_.broadcast(inputs[0], root);
    if constexpr (HasAllReduce<S>) if (operation == all_reduce) subject_.all_reduce(inputs[0], op);
    if constexpr (HasReduce<S>) if (operation == reduce) subject_.reduce(inputs[0], root, op);
    if constexpr (HasAllGather<S>) if (operation == all_gather) subject_.all_gather(outputs, inputs[0]);
    if constexpr (HasAllGatherIntoTensor<S>) if (operation == all_gather_into_tensor)
      subject_.all_gather_into_tensor(outputs[0], inputs[0]);
    if constexpr (HasReduceScatter<S>) if (operation == reduce_scatter)
      subject_.reduce_scatter(outputs[0], inputs, op);
    if constexpr (HasReduceScatterTensor<S>) if (operation == reduce_scatter_tensor)
      subject_.reduce_scatter_tensor(outputs[0], inputs[0], op);
    if constexpr (HasAllToAll<S>) if (operation == all_to_all) subject_.all_to_all(outputs, inputs);
    if constexpr (HasAllToAllSingle<S>) if (operation == all_to_all_single)
      subject_.all_to_all_single(outputs[0], inputs[0], output_splits, input_splits);
    if constexpr (HasGather<S>) if (operation == gather) subject_.gather(inputs[0], outputs, root);
    if constexpr (HasScatter<S>) if (operation == scatter) subject_.scatter(outputs[0], inputs, root);
    if constexpr (HasSend<S>) if (operation == send && rank == root) subject_.send(inputs[0], peer);
    if constexpr (HasSend<S>) if (operation == send && rank == peer) subject_.recv(inputs[0], root);
    // clang-format on
  }

  void call_coalesced(CallArguments& arguments) override {
    using enum Operation;
    [[maybe_unused]] auto& [operation, op, rank, root, peer, inputs, outputs, input_splits, output_splits] = arguments;
    // clang-format off
    if constexpr (HasAllReduceCoalesced<S>) if (operation == all_reduce)
      subject_.all_reduce_coalesced(inputs, op);
    if constexpr (HasAllGatherCoalesced<S>) if (operation == all_gather_into_tensor)
      subject_.all_gather_into_tensor_coalesced(outputs, inputs);
    if constexpr (HasReduceScatterCoalesced<S>) if (operation == reduce_scatter_tensor)
      subject_.reduce_scatter_tensor_coalesced(outputs, inputs, op);
    // clang-format on
  }

  std::function<void()> start([[maybe_unused]] CallArguments& arguments) override {
    if constexpr (StartsCalls<S>) {
      return subject_.start([this, &arguments] { call(arguments); });
    } else {
      throw Error("the subject has no start()");
    }
  }

 private:
  Held subject_;
};

template <class S>
std::vector<Operation> operations_in() {
  std::vector<Operation> operations;
  for (std::size_t i = 0; i < operation_names.size(); ++i) {
    if (operations_of<S>[i]) operations.push_back(static_cast<Operation>(i));
  }
  return operations;
}

template <class S>
Abilities abilities_of() {
  Abilities abilities;
  if constexpr (requires { CollectiveSpec(S::spec()); }) abilities.spec = S::spec();
  if (HasAllReduceCoalesced<S>) abilities.coalesced.push_back(Operation::all_reduce);
  if (HasAllGatherCoalesced<S>) abilities.coalesced.push_back(Operation::all_gather_into_tensor);
  if (HasReduceScatterCoalesced<S>) abilities.coalesced.push_back(Operation::reduce_scatter_tensor);
  if (StartsCalls<S>) abilities.asynchronous = operations_in<S>();
  return abilities;
}

using CollectivesFactory = std::unique_ptr<AnyCollectives> (*)(Rank&);

STRIDECHECK_ENTRY_POINT std::unique_ptr<RankSide> make_collectives_side(Rank& everyone, CollectivesFactory make);

STRIDECHECK_ENTRY_POINT std::vector<AnyProperty> collectives_property(Device device,
                                                                      const std::vector<Operation>& operations,
                                                                      const Abilities& abilities,
                                                                      Contract<CollectiveCase> contract);

/// What the linked Gloo or NCCL rejects on purpose. Without `with_layouts`, no layout is excused.
STRIDECHECK_ENTRY_POINT Contract<CollectiveCase> linked_backend_contract(Device device, bool with_layouts);

}  // namespace stridecheck::detail
