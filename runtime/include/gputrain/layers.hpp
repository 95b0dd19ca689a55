// Layers for Config::set_layers. Their options and defaults are those of docs/config.md.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace gputrain {

// Any item of `model.layers` can also be written out, as in Layer{"max_pool: {kernel: [2, 1]}"}.
struct Layer {
  std::string yaml;
};

namespace layers {

// This width means as many outputs as the targets need.
constexpr std::nullopt_t automatic = std::nullopt;

struct Conv {
  std::optional<int> channels = automatic;
  int kernel = 0, stride = 1, padding = 0, dilation = 1, groups = 1;
  bool bias = true;
};

struct Pool {
  int kernel = 0;
  std::optional<int> stride = std::nullopt;  // Defaults to the kernel.
  int padding = 0;
};

struct Attention {
  int heads = 0;
  std::optional<int> kv_heads = std::nullopt;  // Defaults to the heads.
  std::optional<bool> causal = std::nullopt;   // Defaults to true on tokens, and otherwise to false.
  bool rotary = false;
  double dropout = 0;
  bool bias = true;
};

struct Mlp {
  std::optional<int> hidden = std::nullopt;  // Defaults to four times the input's width.
  std::string activation = "gelu";
  bool gated = false, bias = true;
};

// The options are those of Attention and Mlp, with one `bias` for both.
struct Transformer {
  int heads = 0;
  std::optional<int> kv_heads = std::nullopt;
  std::optional<bool> causal = std::nullopt;  // Defaults to true on tokens, and otherwise to false.
  bool rotary = false;
  double dropout = 0;
  std::optional<int> hidden = std::nullopt;
  std::string activation = "gelu";
  bool gated = false, bias = true;
  std::string norm = "layer_norm";
  double drop_path = 0;
};

Layer conv(const Conv& options);
Layer linear(std::optional<int> features, bool bias = true);
Layer batch_norm(double eps = 1e-5, double momentum = 0.1);
Layer group_norm(int groups, double eps = 1e-5);
Layer layer_norm(double eps = 1e-5);
Layer rms_norm(double eps = 1e-5);
Layer layer_scale(double initial = 1e-6);
Layer squeeze_excite(double ratio = 0.25);
Layer drop_path(double rate);
Layer leaky_relu(double negative_slope = 0.01);
Layer max_pool(const Pool& options);
Layer avg_pool(const Pool& options);
Layer upsample(int factor = 2);
Layer bilinear_upsample(int factor = 2);
Layer conv_transpose(const Conv& options, int output_padding = 0);
Layer conv1d(const Conv& options);
Layer max_pool1d(const Pool& options);
Layer avg_pool1d(const Pool& options);
Layer dropout(double rate = 0.5);
Layer residual(const std::vector<Layer>& layers, const std::vector<Layer>& shortcut = {});
Layer concat(const std::vector<Layer>& layers);
Layer repeat(int times, const std::vector<Layer>& layers);
Layer patches(int size, int width);
Layer embedding(int width, bool positions = true);
Layer attention(const Attention& options);
Layer mlp(const Mlp& options = {});
Layer transformer(const Transformer& options);

inline Layer relu() { return {"relu"}; }
inline Layer gelu() { return {"gelu"}; }
inline Layer gelu_tanh() { return {"gelu_tanh"}; }
inline Layer silu() { return {"silu"}; }
inline Layer tanh() { return {"tanh"}; }
inline Layer sigmoid() { return {"sigmoid"}; }
inline Layer global_avg_pool() { return {"global_avg_pool"}; }
inline Layer flatten() { return {"flatten"}; }
// Scores each token of the vocabulary with the table of the model's embedding.
inline Layer tied_linear() { return {"linear: {features: auto, bias: false, tied: true}"}; }

}  // namespace layers
}  // namespace gputrain
