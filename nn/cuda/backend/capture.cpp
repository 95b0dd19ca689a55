#include "nn/cuda/backend/capture.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace gputrain::nn::cuda {
namespace {

using Nodes = std::vector<cudaGraphNode_t>;
using RecordedGraph = Owned<cudaGraph_t, cudaGraphDestroy>;

// CUDA 13 has these calls only in a form with edge data. A CUDA 12 build keeps to the form without, which
// unlike the other runs on drivers before 545.
cudaError_t set_dependencies(cudaStream_t stream, Nodes& nodes) {
#if CUDART_VERSION >= 13000
  return cudaStreamUpdateCaptureDependencies(stream, nodes.data(), nullptr, nodes.size(),
                                             cudaStreamSetCaptureDependencies);
#else
  return cudaStreamUpdateCaptureDependencies(stream, nodes.data(), nodes.size(),
                                             cudaStreamSetCaptureDependencies);
#endif
}

cudaError_t add_node(cudaGraphNode_t& node, cudaGraph_t graph, const Nodes& before,
                     cudaGraphNodeParams& parameters) {
#if CUDART_VERSION >= 13000
  return cudaGraphAddNode(&node, graph, before.data(), nullptr, before.size(), &parameters);
#else
  return cudaGraphAddNode(&node, graph, before.data(), before.size(), &parameters);
#endif
}

// Returns the nodes that the stream's next launch would depend on.
Nodes latest_nodes(cudaStream_t stream) {
  cudaStreamCaptureStatus status{};
  const cudaGraphNode_t* nodes = nullptr;
  std::size_t count = 0;
#if CUDART_VERSION >= 13000
  const cudaGraphEdgeData* edges = nullptr;
  check(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &edges, &count),
        "to inspect a graph");
#else
  check(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &count), "to inspect a graph");
#endif
  return {nodes, nodes + count};
}

class Recording {
 public:
  // The capture is thread-local, so that CUDA calls of other threads cannot invalidate it.
  explicit Recording(cudaStream_t stream) : stream_(stream) {
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "to start recording a graph");
  }

  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  ~Recording() {
    cudaGraph_t unfinished = nullptr;
    if (stream_ != nullptr && cudaStreamEndCapture(stream_, &unfinished) == cudaSuccess)
      cudaGraphDestroy(unfinished);
  }

  void continue_after(Nodes nodes) {
    std::ranges::sort(nodes);
    nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
    check(set_dependencies(stream_, nodes), "to order a graph");
  }

  RecordedGraph finish() {
    cudaGraph_t graph = nullptr;
    check(cudaStreamEndCapture(std::exchange(stream_, nullptr), &graph), "to record a graph");
    return RecordedGraph(graph);
  }

 private:
  cudaStream_t stream_;
};

void set_priority(const Nodes& nodes, int priority) {
  for (cudaGraphNode_t node : nodes) {
    cudaGraphNodeType type{};
    // Some versions of the runtime cannot name the type of a conditional node.
    if (cudaGraphNodeGetType(node, &type) != cudaSuccess || type != cudaGraphNodeTypeKernel) {
      cudaGetLastError();
      continue;
    }
    cudaKernelNodeAttrValue value{};
    value.priority = priority;
    check(cudaGraphKernelNodeSetAttribute(node, cudaKernelNodeAttributePriority, &value),
          "to set a priority");
  }
}

}  // namespace

cudaGraph_t captured_graph(cudaStream_t stream) {
  cudaStreamCaptureStatus status{};
  cudaGraph_t graph = nullptr;
  check(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph), "to inspect a graph");
  return graph;
}

void append_node(cudaStream_t stream, cudaGraphNodeParams& parameters) {
  Nodes added(1);
  check(add_node(added[0], captured_graph(stream), latest_nodes(stream), parameters), "to extend a graph");
  check(set_dependencies(stream, added), "to order a graph");
}

Executable capture(cudaStream_t stream, const std::vector<Launch>& launches,
                   const std::function<void(cudaGraph_t)>& inspect) {
  Recording recording(stream);
  std::vector<Nodes> ends;      // The last nodes of each launch, which may consist of several kernels.
  std::vector<Nodes> own_ends;  // The same, but empty for a launch that started nothing.
  std::vector<bool> awaited(launches.size());
  for (const Launch& launch : launches) {
    Nodes before;
    for (const int earlier : launch.after) {
      before.insert(before.end(), ends[earlier].begin(), ends[earlier].end());
      awaited[earlier] = true;
    }
    recording.continue_after(before);
    launch.enqueue();
    ends.push_back(latest_nodes(stream));
    std::erase_if(own_ends.emplace_back(ends.back()),
                  [&](cudaGraphNode_t node) { return std::ranges::count(before, node) > 0; });
  }
  Nodes loose_ends;
  for (std::size_t i = 0; i < ends.size(); ++i) {
    if (!awaited[i]) loose_ends.insert(loose_ends.end(), ends[i].begin(), ends[i].end());
  }
  recording.continue_after(loose_ends);
  const RecordedGraph graph = recording.finish();

  int lowest = 0;
  int highest = 0;
  check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "to report priorities");

  // A lower number is a higher priority.
  const std::array priorities{highest, std::min(highest + 1, lowest), lowest};
  for (std::size_t i = 0; i < ends.size(); ++i)
    set_priority(own_ends[i], priorities.at(static_cast<std::size_t>(launches[i].priority)));
  if (inspect) inspect(graph.get());
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiateWithFlags(&executable, graph.get(), cudaGraphInstantiateFlagUseNodePriority),
        "to prepare a graph");
  return Executable(executable);
}

}  // namespace gputrain::nn::cuda
