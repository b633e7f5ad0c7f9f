#include "simulator/timing/work_reader.h"

#include <cmath>
#include <map>

#include "base/text.h"
#include "simulator/timing/foreign_work.h"
#include "simulator/timing/product_work.h"
#include "simulator/timing/stand_ins.h"
#include "simulator/timing/streaming_work.h"

namespace vramcast {
namespace {

Math math_of(const pb::Trace& trace, const pb::Tensor& tensor) {
  if (tensor.element_bytes() >= 4) return tensor.element_bytes() == 4 ? Math::kFp32 : Math::kFp64;
  const std::string& type = entry(trace.strings(), tensor.type());
  if (tensor.element_bytes() == 1) return type.starts_with("Float") ? Math::kFp8 : Math::kInt8;
  return type == "BFloat16" ? Math::kBf16 : Math::kFp16;
}

// A storage need not hold the batch for a tensor to span it: the gradient of a sum is one number,
// broadcast. -1 if no dimension does.
int batch_like_dimension(const pb::Tensor& tensor, std::int64_t batch, bool storage_grows) {
  int found = -1;
  for (int i = std::min(tensor.sizes_size(), tensor.strides_size()) - 1; i >= 0 && batch > 1; --i) {
    if (!storage_grows && tensor.strides(i) != 0) continue;
    const bool is_exact = found >= 0 && tensor.sizes(found) == batch;
    if (tensor.sizes(i) == batch || (!is_exact && tensor.sizes(i) % batch == 0)) found = i;
  }
  return found;
}

// By the name of NCCL's call or kernel.
CollectiveWork::Kind kind_named(std::string_view collective) {
  const std::string name = lower_case(collective);
  const auto is = [&](const char* part) { return name.find(part) != std::string::npos; };
  if (is("allreduce")) return CollectiveWork::kAllReduce;
  return is("allgather") || is("reducescatter") || is("alltoall") ? CollectiveWork::kGather
                                                                  : CollectiveWork::kBroadcast;
}

}  // namespace

WorkReader::WorkReader(const Program& program, JobSize size)
    : program_(program),
      size_(size),
      multiplies_in_tf32_(
          program.trace().provenance().settings().contains("torch.backends.cuda.matmul")) {}

const pb::Tensor& WorkReader::at_batch_size(const TensorUse& use) {
  if (size_.growth == nullptr || use.storage == StorageId::kNone) return *use.tensor;
  if (size_.growth->axes().axis_count(use.storage) > 0) {
    return scaled_.emplace_back(size_.growth->axes().scaled(use, size_.batch_ratio));
  }
  const bool is_guessed_to_grow = size_.growth->degree(use.storage) > 0;
  const int dimension =
      batch_like_dimension(*use.tensor, program_.trace().provenance().batch(), is_guessed_to_grow);
  if (dimension < 0) return *use.tensor;
  pb::Tensor& tensor = scaled_.emplace_back(*use.tensor);
  tensor.set_sizes(dimension, scaled_count(tensor.sizes(dimension), size_.batch_ratio));
  return tensor;
}

void WorkReader::size_tensors(const pb::Operands& operands, std::vector<SizedTensor>& tensors) {
  const pb::Trace& trace = program_.trace();
  uses_.clear();
  tensors.clear();
  program_.append_tensors(operands, uses_);
  for (const TensorUse& use : uses_) {
    // A profile does not say where a tensor is.
    if (!use.tensor->has_device() && trace.provenance().source() == pb::Provenance::TRACED)
      continue;
    const pb::Tensor& tensor = at_batch_size(use);
    tensors.push_back({{tensor.sizes().data(), static_cast<size_t>(tensor.sizes_size())},
                       {tensor.strides().data(), static_cast<size_t>(tensor.strides_size())},
                       static_cast<double>(tensor.element_bytes()),
                       math_of(trace, tensor),
                       use.storage,
                       tensor.offset(),
                       use.position});
  }
}

// A what-if leaves a sharded tensor its whole shape, as a DTensor has.
void WorkReader::cut_to_shards(std::vector<SizedTensor>& tensors) {
  for (SizedTensor& tensor : tensors) {
    const auto held = static_cast<double>(program_.allocation(tensor.storage).bytes.count());
    if (tensor.storage == StorageId::kNone || tensor.bytes() <= held) continue;
    pb::Tensor& flat = scaled_.emplace_back();
    flat.add_sizes(static_cast<std::int64_t>(held / tensor.element_bytes));
    tensor.sizes = {flat.sizes().data(), 1};
    tensor.strides = {};
  }
}

SizedCall WorkReader::sized(const Call& call) {
  scaled_.clear();
  size_tensors(call.begin->arguments(), arguments_);
  size_tensors(*call.results, results_);
  if (size_.world > 1 &&
      (call.place.phase == pb::OPTIMIZER || call.place.phase == pb::AFTER_BACKWARD)) {
    cut_to_shards(arguments_);
    cut_to_shards(results_);
  }
  return {*call.op, *call.facts, program_.arguments(call), arguments_, results_};
}

double WorkReader::growth_of(StorageId storage) const {
  if (size_.growth == nullptr || storage == StorageId::kNone) return 1;
  if (size_.storages.empty()) return std::pow(size_.batch_ratio, size_.growth->degree(storage));
  return static_cast<double>(size_.storages[index_of(storage)].count()) /
         static_cast<double>(program_.allocation(storage).bytes.count());
}

// Where the kernel does not say, the whole of what is moved is the largest argument of PyTorch's
// collective, or else of the nearest call that has any.
Work WorkReader::collective_work(const Task& task) {
  if (task.first != nullptr && task.first->has_collective()) {
    const pb::Kernel::Collective& sent = task.first->collective();
    const bool is_of_all = sent.ranks() == program_.trace().provenance().world();
    return CollectiveWork{static_cast<CollectiveWork::Kind>(sent.kind()),
                          static_cast<double>(sent.bytes()) * growth_of(StorageId{sent.storage()}),
                          is_of_all ? size_.world : sent.ranks(), sent.stride()};
  }
  double bytes = 0;
  const StandIn* stand_in = stand_in_named(program_.call(task.call).op->name());
  if (stand_in != nullptr && !program_.call(task.call).launches) {
    bytes = bytes_of(sized(program_.call(task.call)).results) *
            (stand_in->is_shard ? static_cast<double>(size_.world) : 1);
  }
  for (CallId id = task.call; id != CallId::kNone; id = program_.call(id).place.call) {
    if (bytes > 0 && !program_.call(id).is(Trait::kProcessGroupCall)) continue;
    const SizedCall call = sized(program_.call(id));
    std::map<int, double> by_argument;
    for (const SizedTensor& one : call.arguments) {
      // A function of autograd's takes each tensor as an argument of its own.
      const int position = call.op.kind() == pb::Operator::DISPATCHED ? one.position : 0;
      bytes = std::max(bytes, by_argument[position] += one.bytes());
    }
  }
  // A profile may not say how much was sent, or among how many ranks.
  if (task.measured && (bytes == 0 || size_.world < 2)) return {};
  const CollectiveWork::Kind kind = kind_named(task.kernel);
  // One process's broadcast is between its own GPUs.
  const std::int64_t least =
      kind == CollectiveWork::kBroadcast && program_.trace().provenance().world() == 0 ? 2 : 1;
  return CollectiveWork{kind, bytes, std::max(size_.world, least)};
}

Work WorkReader::operator()(const Task& task) {
  const Call& own = program_.call(task.call);
  if (task.kind == Task::Kind::kCollective) return collective_work(task);
  if (task.convolution != 0) {
    const bool grows = size_.growth != nullptr && size_.growth->takes_batch(own);
    return convolution_work(entry(program_.trace().convolutions(), task.convolution).problem(),
                            grows ? size_.batch_ratio : 1);
  }
  const bool is_foreign = task.first != nullptr && task.first->has_shape();
  if (own.op->kind() != pb::Operator::DISPATCHED || task.call == CallId::kNone) {
    if (!is_foreign) return {};
    return foreign_work(program_, task.kernel, task.first->shape(),
                        [this](StorageId storage) { return growth_of(storage); });
  }
  const SizedCall call = sized(own);
  if (call.arguments.empty() && call.results.empty()) return {};
  if (task.kind != Task::Kind::kKernel) {
    return TransferWork{task.kind == Task::Kind::kPeerCopy,
                        (call.arguments.empty() ? call.results : call.arguments)[0].bytes()};
  }
  if (const StandIn* stand_in = stand_in_named(own.op->name()); stand_in && !own.launches) {
    return StreamingWork{.bytes = 2 * stand_in->copies * bytes_of(call.results)};
  }
  if (auto product = product_work(call, task.kernel, multiplies_in_tf32_)) return *product;
  // Without cuDNN's own account of it, as in a profile, a convolution's geometry is not known.
  if (call.is(Trait::kOfConvolution)) return {};
  if (is_foreign && !own.is(Trait::kOfPyTorch) &&
      multiplies_matrices(task.kernel, task.first->shape()))
    return {};
  return streaming_work(call);
}

}  // namespace vramcast
