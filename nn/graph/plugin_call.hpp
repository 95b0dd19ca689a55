// The op through which a plugin's kernels run. It carries them, so a back end needs no table of plugins.
#pragma once

#include <functional>

#include "nn/graph/op.hpp"

namespace gputrain::nn {

class Backward;

struct PluginCall {
  static constexpr auto name = "plugin_call";
  // Returns the address of a tensor, or null if it is absent.
  using Locate = std::function<void*(const Tensor&)>;
  using Kernel = std::function<void(const Locate&, void* stream)>;

  std::string kind;  // The name of the layer or loss.
  Access tensors;
  Kernel cpu, cuda;  // The second may be empty.
  std::function<void(Backward&)> vjp;
  Access access() const { return tensors; }
};

}  // namespace gputrain::nn
