// An op is one computation in a program: a plain struct that names the tensors that it reads and writes.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "nn/core/tensor.hpp"

namespace gputrain::nn {

// The tensors that an op touches, of which some may be absent. Differentiation, memory planning and ordering
// all work from this.
struct Access {
  std::vector<Tensor> reads, writes;
  // The temporaries that this op computes a second time. They need no memory from their last use until here.
  std::vector<Tensor> recomputed;

  // Joins an op that runs afterwards. What it reads of the earlier results is no input of the whole.
  void add(const Access& later) {
    for (const Tensor& read : later.reads) {
      if (std::ranges::none_of(writes, [&](const Tensor& written) { return written.contains(read); }))
        reads.push_back(read);
    }
    writes.insert(writes.end(), later.writes.begin(), later.writes.end());
  }
};

// Holds any struct that has a `name` and an `access()`. The name is the key into the tables of kernels,
// gradients and ONNX exporters.
class Op {
 public:
  template <class Body>
  Op(const Body& body) : name_(body.name), access_(body.access()), body_(std::make_shared<Body>(body)) {}

  const std::string& name() const { return name_; }
  const Access& access() const { return access_; }

  Op recomputing(std::vector<Tensor> temporaries) const {
    Op copy = *this;
    copy.access_.recomputed = std::move(temporaries);
    return copy;
  }

  template <class... Bodies>
  bool is() const {
    return ((name_ == Bodies::name) || ...);
  }

  // Returns null unless the op is a Body.
  template <class Body>
  const Body* get_if() const {
    return is<Body>() ? &get<Body>() : nullptr;
  }

  // The caller must know that the op is a Body.
  template <class Body>
  const Body& get() const {
    return *static_cast<const Body*>(body_.get());
  }

 private:
  std::string name_;
  Access access_;
  std::shared_ptr<const void> body_;
};

inline bool writes_into(const Op& op, const Tensor& range) {
  return std::ranges::any_of(op.access().writes, [&](const Tensor& written) {
    return written.buffer == range.buffer && written.offset + written.size() > range.offset &&
           written.offset < range.offset + range.size();
  });
}

// An op that only its own layer knows. It finds its operands by name, so the layer's .cpp and .cu files need
// no shared header. Ops that fusion matches on are typed structs instead, in layer_ops.hpp.
struct CustomOp {
  using Operands = std::map<std::string, Tensor>;

  std::string name;
  Operands inputs, parameters, outputs;
  std::map<std::string, double> attributes;

  const Tensor& operator[](const std::string& operand) const {
    for (const Operands* operands : {&inputs, &parameters, &outputs}) {
      if (operands->contains(operand)) return operands->at(operand);
    }
    throw std::logic_error(name + " has no operand called " + operand);
  }

  template <class T>
  T attribute(const std::string& key) const {
    return static_cast<T>(attributes.at(key));
  }

  Access access() const {
    Access access;
    for (const Operands* operands : {&inputs, &parameters, &outputs}) {
      for (const auto& operand : *operands)
        (operands == &outputs ? access.writes : access.reads).push_back(operand.second);
    }
    return access;
  }
};

}  // namespace gputrain::nn
