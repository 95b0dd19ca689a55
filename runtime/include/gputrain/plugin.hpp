// What a plugin defines: a shared library that adds layers and losses. docs/plugins.md explains it.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace gputrain::plugin {

// The shape of a batch: samples, height, width and channels. The channels lie innermost. A vector has a
// height and a width of 1, and a signal or a sequence has a height of 1.
struct Shape {
  int n = 1, h = 1, w = 1, c = 1;

  std::int64_t size() const { return std::int64_t{n} * h * w * c; }
};

using Options = std::map<std::string, double>;

// A tensor that the layer learns. Its values start evenly spread from -spread to spread, or all as `constant`
// if that is zero.
struct Parameter {
  std::string name;
  std::vector<int> shape;
  float constant = 0, spread = 0;
};

// What a layer makes of an input.
struct Description {
  Shape output;
  std::vector<Parameter> parameters = {};
};

// A CUDA kernel gets pointers to device memory. It must launch its work on `stream`, and must neither
// allocate nor wait, since it is called once and replayed in a CUDA graph.
struct LayerCall {
  Shape input, output;
  Options options;
  const float* x = nullptr;
  std::vector<const float*> parameters = {};
  float* y = nullptr;  // The forward kernel writes this, and the backward kernel may read it.
  // Only the backward kernel has these. It must overwrite all of dx and of each parameter's gradient.
  const float* dy = nullptr;
  float* dx = nullptr;
  std::vector<float*> dparameters = {};
  void* stream = nullptr;  // A cudaStream_t.
};

struct LayerKernels {
  void (*forward)(const LayerCall&) = nullptr;
  void (*backward)(const LayerCall&) = nullptr;
};

struct Layer {
  std::string name;
  Options options;  // Their names and defaults.
  // It may throw a std::exception that says why the input or an option does not suit the layer.
  Description (*describe)(const Shape& input, const Options& options) = nullptr;
  LayerKernels cpu, cuda = {};
};

// A kernel writes each sample's loss, and the gradient of that loss by the sample's outputs. An ignored label
// is -1, and an ignored value is NaN.
struct LossCall {
  Shape shape;  // Of the outputs.
  const float* output = nullptr;
  const int* labels = nullptr;     // A class for each pixel, or null if there are targets instead.
  const float* targets = nullptr;  // A value for each output.
  float* losses = nullptr;
  float* gradient = nullptr;
  void* stream = nullptr;
};

struct Loss {
  // The targets are read, scored and predicted as those of cross_entropy, bce or mse are.
  enum Targets { classes, labels, quantities };

  std::string name;
  Targets targets = quantities;
  void (*cpu)(const LossCall&) = nullptr;
  void (*cuda)(const LossCall&) = nullptr;
};

// Weights work only with the name and the version that they were trained with.
struct Plugin {
  std::string name, version;
  std::vector<Layer> layers = {};
  std::vector<Loss> losses = {};
};

}  // namespace gputrain::plugin

// A plugin defines this function. The number in its name changes whenever the structs above do.
extern "C" [[gnu::visibility("default")]] const gputrain::plugin::Plugin* gputrain_plugin_1();
