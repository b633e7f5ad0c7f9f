#pragma once

#include <cudnn.h>

#include <functional>
#include <memory>

#include "simulator/catalogue/card.h"

namespace vramcast {

// The real cuDNN's backend API. It answers for the GPU that is there, or for a card that is
// described to it and not present. NVIDIA added that "deviceless" mode in 9.8.
class CudnnLibrary {
 public:
  // `library` is a path or a soname. Null if it is missing, too old, or rejects the description.
  static std::unique_ptr<CudnnLibrary> open(const char* library, const Card& card);

  // For the GPU that is there. `find` gives an entry point by its name, or null.
  static std::unique_ptr<CudnnLibrary> from(const std::function<void*(const char*)>& find);

  // With a described card, descriptors get the description, and handles are left out.
  cudnnStatus_t create(cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t* created) const;
  cudnnStatus_t set(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                    cudnnBackendAttributeType_t type, std::int64_t count, const void* values) const;

  decltype(&cudnnBackendExecute) execute = nullptr;
  decltype(&cudnnBackendGetAttribute) get = nullptr;
  decltype(&cudnnBackendFinalize) finalize = nullptr;
  decltype(&cudnnBackendDestroyDescriptor) destroy = nullptr;

  [[nodiscard]] bool is_deviceless() const { return description_ != nullptr; }

  size_t version = 0;
  // This cuDNN has dropped the card's architecture, and answers for the oldest that it supports.
  bool answers_for_neighbour = false;

 private:
  decltype(&cudnnBackendCreateDescriptor) create_ = nullptr;
  decltype(&cudnnBackendSetAttribute) set_ = nullptr;
  cudnnBackendDescriptor_t description_ = nullptr;
};

}  // namespace vramcast
