// This file is compiled by itself, since a driver that lacks cudaGraphSetConditional may refuse its module.
#include "nn/cuda/backend/capture.hpp"
#include "nn/cuda/backend/conditional.hpp"

namespace gputrain::nn::cuda {
namespace {

__global__ void set_condition(cudaGraphConditionalHandle handle, const int* condition) {
  cudaGraphSetConditional(handle, *condition != 0 ? 1 : 0);
}

}  // namespace

bool has_conditional_nodes() {
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "to report its version");
  cudaGraph_t graph = nullptr;
  check(cudaGraphCreate(&graph, 0), "to create a graph");
  const Owned<cudaGraph_t, cudaGraphDestroy> owner(graph);
  cudaGraphConditionalHandle handle{};
  const bool has_them = driver >= 12040 && cudaGraphConditionalHandleCreate(&handle, graph) == cudaSuccess;
  cudaGetLastError();
  return has_them;
}

void capture_if(cudaStream_t stream, const int* condition, const std::function<void(cudaStream_t)>& enqueue) {
  cudaGraphNodeParams node{};
  node.type = cudaGraphNodeTypeConditional;
  node.conditional.type = cudaGraphCondTypeIf;
  node.conditional.size = 1;
  check(cudaGraphConditionalHandleCreate(&node.conditional.handle, captured_graph(stream)),
        "to create a condition");
  set_condition<<<1, 1, 0, stream>>>(node.conditional.handle, condition);
  check(cudaGetLastError(), "to launch a kernel");
  append_node(stream, node);

  const Stream inner = make_stream();
  check(cudaStreamBeginCaptureToGraph(inner.get(), node.conditional.phGraph_out[0], nullptr, nullptr, 0,
                                      cudaStreamCaptureModeThreadLocal),
        "to start recording a branch");
  enqueue(inner.get());
  cudaGraph_t body = nullptr;  // The node owns it.
  check(cudaStreamEndCapture(inner.get(), &body), "to record a branch");
}

}  // namespace gputrain::nn::cuda
