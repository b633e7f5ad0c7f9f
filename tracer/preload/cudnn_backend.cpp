// cuDNN's backend API. The real library builds the descriptors and runs its heuristics, while we
// follow along to report each convolution that is run, with its workspaces.

#include "tracer/preload/cudnn_backend.h"

#include <algorithm>
#include <array>
#include <memory>
#include <unordered_map>

#include "tracer/cudnn/workspace_ladder.h"
#include "tracer/preload/cudnn_descriptors.h"
#include "tracer/preload/listeners.h"

using namespace vramcast::device;  // NOLINT(google-build-using-namespace)

namespace {

using vramcast::CudnnLibrary;

const CudnnLibrary* real_cudnn() {
  static const CudnnLibrary* const cudnn = [] {
    const InsideLibrary inside;
    return open_cudnn().release();
  }();
  if (cudnn == nullptr) {
    notice(vramcast::NoticeKind::kUnmodelled, "cudnnBackendCreateDescriptor (needs cuDNN 9.8)");
  }
  return cudnn;
}

template <typename Call>
cudnnStatus_t forward(Call call) {
  const CudnnLibrary* cudnn = real_cudnn();
  if (cudnn == nullptr) return CUDNN_STATUS_NOT_SUPPORTED;
  const InsideLibrary inside;
  return call(*cudnn);
}

struct Plan {
  std::int64_t workspace_bytes = 0;
  std::vector<std::int64_t> ladder;
  std::optional<vramcast::PlannedConvolution> convolution;
};

struct Plans {
  std::unordered_map<cudnnBackendDescriptor_t, std::shared_ptr<const Plan>> examined;
  // cudnn.benchmark runs every plan of a problem, one after another.
  std::shared_ptr<const Plan> latest;
};

std::shared_ptr<const Plan> examine(const CudnnLibrary& cudnn, cudnnHandle_t handle,
                                    cudnnBackendDescriptor_t descriptor) {
  if (auto known = Locked<Plans>()->examined[descriptor]) return known;
  const InsideLibrary inside;
  auto plan = std::make_shared<Plan>();
  std::int64_t count = 0;
  cudnn.get(descriptor, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &count,
            &plan->workspace_bytes);
  if (auto problem = problem_of(descriptor); problem && framework() != nullptr) {
    plan->workspace_bytes = workspace_on_gpu(cudnn, *problem, plan->workspace_bytes);
    problem->settings = framework()->convolution_settings();
    const std::shared_ptr<const Plan> latest = Locked<Plans>()->latest;
    const bool is_known = latest && latest->convolution && latest->convolution->problem == *problem;
    plan->ladder = is_known ? latest->ladder : workspace_ladder(cudnn, *problem, handle);
    plan->convolution = {new_handle_value(), *problem, plan->ladder.data(), plan->ladder.size(),
                         cudnn.answers_for_neighbour};
    Locked<Plans>()->latest = plan;
  }
  return Locked<Plans>()->examined[descriptor] = plan;
}

// cudnn.benchmark builds every plan, and one that is compiled at run time takes half a second. Here
// all are equally fast, so such a plan matters only if it is the first or the hungriest.
class PlanSearch {
 public:
  static PlanSearch& of_thread() {
    thread_local PlanSearch search;
    return search;
  }

  void begin() { largest_ = -1; }

  cudnnStatus_t finalize(const CudnnLibrary& cudnn, cudnnBackendDescriptor_t descriptor) {
    cudnnBackendDescriptor_t config = config_of(descriptor);
    if (config == nullptr || framework() == nullptr ||
        !framework()->convolution_settings().benchmark || !problem_of(config)) {
      return cudnn.finalize(descriptor);
    }
    std::int64_t count = 0;
    std::int64_t bytes = 0;
    cudnn.get(config, CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &count, &bytes);
    if (bytes <= largest_ && is_compiled(cudnn, config)) return CUDNN_STATUS_NOT_SUPPORTED;
    const cudnnStatus_t status = cudnn.finalize(descriptor);
    if (status == CUDNN_STATUS_SUCCESS) largest_ = std::max(largest_, bytes);
    return status;
  }

 private:
  static bool is_compiled(const CudnnLibrary& cudnn, cudnnBackendDescriptor_t config) {
    cudnnBackendDescriptor_t engine = nullptr;
    std::int64_t count = 0;
    std::array<cudnnBackendBehaviorNote_t, size_t{2} * CUDNN_BEHAVIOR_NOTE_TYPE_COUNT> notes{};
    cudnn.create(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine);
    cudnn.get(config, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count,
              &engine);
    const cudnnStatus_t status =
        cudnn.get(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, notes.size(),
                  &count, notes.data());
    cudnn.destroy(engine);
    return status == CUDNN_STATUS_SUCCESS &&
           std::count(notes.begin(), notes.begin() + count,
                      CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) > 0;
  }

  std::int64_t largest_ = -1;  // of the workspaces of the plans that were built
};

}  // namespace

extern "C" {

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t* descriptor) {
  const cudnnStatus_t status =
      forward([&](const CudnnLibrary& cudnn) { return cudnn.create(type, descriptor); });
  if (status == CUDNN_STATUS_SUCCESS) descriptor_created(*descriptor, type);
  return status;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  descriptor_destroyed(descriptor);
  Locked<Plans>()->examined.erase(descriptor);
  return forward([&](const CudnnLibrary& cudnn) { return cudnn.destroy(descriptor); });
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, std::int64_t count,
                                       const void* values) {
  const cudnnStatus_t status = forward(
      [&](const CudnnLibrary& cudnn) { return cudnn.set(descriptor, name, type, count, values); });
  if (status == CUDNN_STATUS_SUCCESS) attribute_set(descriptor, name, type, count, values);
  return status;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, std::int64_t room,
                                       std::int64_t* count, void* values) {
  const cudnnStatus_t status = forward([&](const CudnnLibrary& cudnn) {
    return cudnn.get(descriptor, name, type, room, count, values);
  });
  if (status != CUDNN_STATUS_SUCCESS || values == nullptr) return status;
  if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE && !InsideLibrary::now()) {
    auto& bytes = *static_cast<std::int64_t*>(values);
    const auto problem = problem_of(descriptor);
    if (problem) bytes = workspace_on_gpu(*real_cudnn(), *problem, bytes);
  } else if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
    PlanSearch::of_thread().begin();
    const auto* configs = static_cast<const cudnnBackendDescriptor_t*>(values);
    for (std::int64_t i = 0; i < room; ++i) inherit_problem(configs[i], descriptor);
  }
  return status;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  const cudnnStatus_t status = forward([&](const CudnnLibrary& cudnn) {
    return PlanSearch::of_thread().finalize(cudnn, descriptor);
  });
  if (status == CUDNN_STATUS_SUCCESS) descriptor_finalized(descriptor);
  return status;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t descriptor,
                                  cudnnBackendDescriptor_t variant_pack) {
  if (handle == nullptr || descriptor == nullptr) return CUDNN_STATUS_BAD_PARAM_NULL_POINTER;
  const CudnnLibrary* cudnn = real_cudnn();
  if (cudnn == nullptr) return CUDNN_STATUS_NOT_SUPPORTED;
  if (const vramcast::DeviceObserver* listener = observer(); listener && !InsideLibrary::now()) {
    const std::shared_ptr<const Plan> plan = examine(*cudnn, handle, descriptor);
    listener->library_call(vramcast::Library::kCudnn,
                           plan->convolution ? &*plan->convolution : nullptr,
                           workspace_of(variant_pack), plan->workspace_bytes);
  }
  return run_plan(*cudnn, handle, descriptor, variant_pack);
}

}  // extern "C"
