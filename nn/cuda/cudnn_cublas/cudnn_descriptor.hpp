// A thin owner of the descriptors that cuDNN's graph API is made of.
#pragma once

#include <cudnn.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace gputrain::nn::cuda {

inline void check(cudnnStatus_t status, const char* doing) {
  if (status != CUDNN_STATUS_SUCCESS)
    throw std::runtime_error(std::string("cuDNN failed ") + doing + ": " + cudnnGetErrorString(status));
}

// Copies share one descriptor, which keeps alive those that it refers to.
class Descriptor {
 public:
  using Attribute = cudnnBackendAttributeName_t;

  explicit Descriptor(cudnnBackendDescriptorType_t type) : state_(std::make_shared<State>()) {
    check(cudnnBackendCreateDescriptor(type, &state_->handle), "to create a descriptor");
  }

  cudnnBackendDescriptor_t get() const { return state_->handle; }

  template <class Value>
  Descriptor& set(Attribute name, cudnnBackendAttributeType_t type, const std::vector<Value>& values) {
    check(cudnnBackendSetAttribute(get(), name, type, std::ssize(values), values.data()),
          "to set an attribute");
    return *this;
  }

  template <class Value>
  Descriptor& set(Attribute name, cudnnBackendAttributeType_t type, Value value) {
    return set(name, type, std::vector<Value>{value});
  }

  Descriptor& set(Attribute name, const std::vector<std::int64_t>& values) {
    return set(name, CUDNN_TYPE_INT64, values);
  }

  Descriptor& refer(Attribute name, const std::vector<Descriptor>& others) {
    std::vector<cudnnBackendDescriptor_t> handles;
    for (const Descriptor& other : others) {
      keep_alive(other);
      handles.push_back(other.get());
    }
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, handles);
  }

  Descriptor& refer(Attribute name, const Descriptor& other) { return refer(name, std::vector{other}); }

  void keep_alive(const Descriptor& other) { state_->referred.push_back(other.state_); }

  bool try_finalize() const { return cudnnBackendFinalize(get()) == CUDNN_STATUS_SUCCESS; }

  const Descriptor& finalize() const {
    check(cudnnBackendFinalize(get()), "to accept a description");
    return *this;
  }

  template <class Value>
  std::vector<Value> values(Attribute name, cudnnBackendAttributeType_t type, std::int64_t at_most) const {
    std::vector<Value> result(at_most);
    std::int64_t count = 0;
    check(cudnnBackendGetAttribute(get(), name, type, at_most, &count, result.data()),
          "to read an attribute");
    result.resize(std::min(count, at_most));
    return result;
  }

  std::int64_t integer(Attribute name) const { return values<std::int64_t>(name, CUDNN_TYPE_INT64, 1).at(0); }

  // Returns the descriptors that an attribute holds, or none if cuDNN cannot supply them.
  std::vector<Descriptor> children(Attribute name, cudnnBackendDescriptorType_t type,
                                   std::int64_t at_most) const {
    std::vector<Descriptor> result;
    std::vector<cudnnBackendDescriptor_t> handles;
    for (std::int64_t i = 0; i < at_most; ++i) {
      handles.push_back(result.emplace_back(type).get());
      result.back().keep_alive(*this);
    }
    std::int64_t count = 0;
    const cudnnStatus_t status =
        cudnnBackendGetAttribute(get(), name, CUDNN_TYPE_BACKEND_DESCRIPTOR, at_most, &count, handles.data());
    result.erase(result.begin() + (status == CUDNN_STATUS_SUCCESS ? std::min(count, at_most) : 0),
                 result.end());
    return result;
  }

 private:
  struct State {
    ~State() {
      if (handle != nullptr) cudnnBackendDestroyDescriptor(handle);
    }

    cudnnBackendDescriptor_t handle = nullptr;
    std::vector<std::shared_ptr<State>> referred;
  };

  std::shared_ptr<State> state_;
};

}  // namespace gputrain::nn::cuda
