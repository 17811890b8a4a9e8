#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <stridecheck/collectives.hpp>
#include <string_view>
#include <vector>

#include "launcher.hpp"

namespace stridecheck::nccl_raw {

/// All that NCCL is told of a tensor.
struct Buffer {
  explicit Buffer(const at::Tensor& tensor)
      : data(tensor.mutable_data_ptr()),
        count(static_cast<std::size_t>(tensor.numel())),
        type(type_of(tensor.scalar_type())) {}

  static ncclDataType_t type_of(at::ScalarType dtype) {
    static const std::map<at::ScalarType, ncclDataType_t> types{{at::kByte, ncclUint8},
                                                                {at::kChar, ncclInt8},
                                                                {at::kInt, ncclInt32},
                                                                {at::kLong, ncclInt64},
                                                                {at::kFloat8_e4m3fn, ncclFloat8e4m3},
                                                                {at::kFloat8_e5m2, ncclFloat8e5m2},
                                                                {at::kHalf, ncclFloat16},
                                                                {at::kBFloat16, ncclBfloat16},
                                                                {at::kFloat, ncclFloat32},
                                                                {at::kDouble, ncclFloat64}};
    return types.at(dtype);
  }

  void* data;
  std::size_t count;
  ncclDataType_t type;
};

/// NCCL's name for a reduction. A pre-multiplied sum has one only while this lives.
class Reduction {
 public:
  Reduction(ReduceOp op, const at::Tensor& like, Communicator& communicator) : communicator_(&communicator) {
    static const std::map<ReduceOp::Kind, ncclRedOp_t> built_in{{ReduceOp::sum, ncclSum},
                                                                {ReduceOp::avg, ncclAvg},
                                                                {ReduceOp::product, ncclProd},
                                                                {ReduceOp::min, ncclMin},
                                                                {ReduceOp::max, ncclMax}};
    is_made_ = op.kind == ReduceOp::premul_sum;
    if (is_made_) {
      const at::Tensor factor = at::scalar_tensor(op.factor, at::kDouble).to(like.scalar_type());
      communicator.settle(ncclRedOpCreatePreMulSum(&op_, factor.mutable_data_ptr(), Buffer(like).type,
                                                   ncclScalarHostImmediate, communicator.handle()));
    } else {
      op_ = built_in.at(op.kind);
    }
  }
  Reduction(const Reduction&) = delete;
  Reduction& operator=(const Reduction&) = delete;
  ~Reduction() {
    if (is_made_ && communicator_->handle() != nullptr) ncclRedOpDestroy(op_, communicator_->handle());
  }

  [[nodiscard]] ncclRedOp_t get() const { return op_; }

 private:
  Communicator* communicator_;
  ncclRedOp_t op_ = ncclSum;
  bool is_made_ = false;
};

/// The `nccl-raw` subject. What NCCL has no call for is a group of calls, as its user guide shows.
class Subject {
 public:
  using Tensors = std::vector<at::Tensor>;
  using Splits = std::vector<std::int64_t>;
  using Calls = std::vector<Launcher::Call>;

  static constexpr std::string_view name = "nccl-raw";
  static constexpr std::string_view backend = "nccl";
  static constexpr Device device = Device::cuda;

  /// No call goes through this group.
  static Group make_group(const GroupSetup& setup) { return make_gloo_group(setup); }

  static CollectiveSpec spec() {
    CollectiveSpec own{{"bitwise", "bitwise_on_float", "extra_piece", "bool", "int16", "complex", "negative", "overlap",
                        "gaps", "permuted", "size_one_stride"},
                       Launcher::settings()};
    // NCCL reduces float8 only from sm_90 on.
    if (at::hasCUDA() && at::cuda::getDeviceProperties(0)->major < 9) own.lacks.emplace_back("float8");
    return own;
  }

  explicit Subject(Rank& rank) : launcher_(rank), rank_(rank.index()), world_(rank.world()) {}

  void use_settings(const CallSettings& settings) { launcher_.use(settings); }

  void broadcast(const at::Tensor& tensor, int root) const { launcher_.run({broadcasting(tensor, tensor, root)}); }

  void all_reduce(const at::Tensor& tensor, ReduceOp op) const {
    const Reduction reduction(op, tensor, launcher_.communicator());
    launcher_.run({[&, own = Buffer(tensor)](ncclComm_t comm, cudaStream_t stream) {
      return ncclAllReduce(own.data, own.data, own.count, own.type, reduction.get(), comm, stream);
    }});
  }

  void reduce(const at::Tensor& tensor, int root, ReduceOp op) const {
    const Reduction reduction(op, tensor, launcher_.communicator());
    launcher_.run({reducing(tensor, tensor, reduction.get(), root)});
  }

  void all_gather(const Tensors& outputs, const at::Tensor& input) const {
    Calls calls;
    for (int root = 0; const at::Tensor& output : outputs) calls.push_back(broadcasting(output, input, root++));
    launcher_.run(calls);
  }

  void all_gather_into_tensor(const at::Tensor& output, const at::Tensor& input) const {
    launcher_.run({[from = Buffer(input), to = Buffer(output)](ncclComm_t comm, cudaStream_t stream) {
      return ncclAllGather(from.data, to.data, from.count, from.type, comm, stream);
    }});
  }

  void reduce_scatter(const at::Tensor& output, const Tensors& inputs, ReduceOp op) const {
    const Reduction reduction(op, output, launcher_.communicator());
    Calls calls;
    for (int root = 0; const at::Tensor& input : inputs)
      calls.push_back(reducing(output, input, reduction.get(), root++));
    launcher_.run(calls);
  }

  void reduce_scatter_tensor(const at::Tensor& output, const at::Tensor& input, ReduceOp op) const {
    const Reduction reduction(op, output, launcher_.communicator());
    launcher_.run({[&, from = Buffer(input), to = Buffer(output)](ncclComm_t comm, cudaStream_t stream) {
      return ncclReduceScatter(from.data, to.data, to.count, to.type, reduction.get(), comm, stream);
    }});
  }

  void all_to_all(const Tensors& outputs, const Tensors& inputs) const {
    Calls calls;
    for (int peer = 0; const at::Tensor& input : inputs) calls.push_back(sending(input, peer++));
    for (int peer = 0; const at::Tensor& output : outputs) calls.push_back(receiving(output, peer++));
    launcher_.run(calls);
  }

  void all_to_all_single(const at::Tensor& output, const at::Tensor& input, const Splits& output_splits,
                         const Splits& input_splits) const {
    if (!input_splits.empty())
      return all_to_all(output.split_with_sizes(output_splits), input.split_with_sizes(input_splits));
    launcher_.run({[this, from = Buffer(input), to = Buffer(output)](ncclComm_t comm, cudaStream_t stream) {
      return ncclAlltoAll(from.data, to.data, from.count / static_cast<std::size_t>(world_), from.type, comm, stream);
    }});
  }

  void gather(const at::Tensor& input, const Tensors& outputs, int root) const {
    Calls calls{sending(input, root)};
    for (int peer = 0; const at::Tensor& output : outputs) calls.push_back(receiving(output, peer++));
    launcher_.run(calls);
  }

  void scatter(const at::Tensor& output, const Tensors& inputs, int root) const {
    Calls calls{receiving(output, root)};
    for (int peer = 0; const at::Tensor& input : inputs) calls.push_back(sending(input, peer++));
    launcher_.run(calls);
  }

  void send(const at::Tensor& tensor, int to) const { launcher_.run({sending(tensor, to)}); }
  void recv(const at::Tensor& tensor, int from) const { launcher_.run({receiving(tensor, from)}); }

 private:
  static Launcher::Call sending(const at::Tensor& tensor, int peer) {
    return [peer, from = Buffer(tensor)](ncclComm_t comm, cudaStream_t stream) {
      return ncclSend(from.data, from.count, from.type, peer, comm, stream);
    };
  }

  static Launcher::Call receiving(const at::Tensor& tensor, int peer) {
    return [peer, to = Buffer(tensor)](ncclComm_t comm, cudaStream_t stream) {
      return ncclRecv(to.data, to.count, to.type, peer, comm, stream);
    };
  }

  [[nodiscard]] Launcher::Call broadcasting(const at::Tensor& output, const at::Tensor& input, int root) const {
    return [root, from = Buffer(root == rank_ ? input : output), to = Buffer(output)](ncclComm_t comm,
                                                                                      cudaStream_t stream) {
      return ncclBroadcast(from.data, to.data, to.count, to.type, root, comm, stream);
    };
  }

  [[nodiscard]] Launcher::Call reducing(const at::Tensor& output, const at::Tensor& input, ncclRedOp_t op,
                                        int root) const {
    return [op, root, from = Buffer(input), to = root == rank_ ? Buffer(output).data : nullptr](ncclComm_t comm,
                                                                                                cudaStream_t stream) {
      return ncclReduce(from.data, to, from.count, from.type, op, root, comm, stream);
    };
  }

  Launcher launcher_;
  int rank_;
  int world_;
};

}  // namespace stridecheck::nccl_raw
