// Layers and models are plain functions over a Builder. Running them checks every shape, declares the
// parameters, and yields the ops of the forward pass.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>

#include "nn/core/window.hpp"
#include "nn/graph/parameters.hpp"

namespace gputrain::nn {

// The model does not fit its data or its batch.
struct ModelError : std::runtime_error {
  ModelError(std::string origin, const std::string& message)
      : std::runtime_error(message), origin(std::move(origin)) {}

  std::string origin;  // The Layer::origin of the layer at fault, or empty.
};

// What PyTorch would see in a tensor's place.
enum class Form : std::uint8_t {
  image,  // Its shape is [channels, height, width]. Vectors of the data count as images of one pixel.
  // The tensor may still have its NHWC shape, since a flatten is put off for as long as possible: a linear
  // layer orders its weights to match, which costs nothing.
  flat,
  sequence,  // Its shape is [positions, channels].
};

// What one layer passes to the next.
struct Value {
  Tensor tensor;
  Form form = Form::image;

  bool is_flat() const { return form == Form::flat; }
  bool is_sequence() const { return form == Form::sequence; }
  // Returns the shape of one sample, as PyTorch would give it.
  Dims dims() const;
};

// The sizes that a language model is made for.
struct TokenLimits {
  static constexpr int usual_context = 2048;  // A run takes no longer context unless its config asks.

  int vocabulary = 0, context = 0;
  bool states_vocabulary = false;  // If false, the data may choose another.
  int short_context = 0;           // If positive, a text with more tokens gets other positions throughout.
};

// The settings of low-rank adapters (Hu and others, 2021).
struct Lora {
  int rank = 0;
  float alpha = 0, dropout = 0;
  std::vector<std::string> targets;  // The ends of layers' names. If empty, every linear layer but the head.
  // The tokens whose rows of the embedding train too, and those whose rows of the head do, unless it is tied.
  // The first is absent if the data is to decide.
  std::optional<std::vector<int>> tokens;
  std::vector<int> head_tokens;

  float scale() const { return alpha / static_cast<float>(rank); }
};

// What the passes that generate a text share. Each pass continues the sequence of the earlier ones.
struct KeyValueCache {
  int context = 0;   // The length of the samples that the model was trained on.
  int capacity = 0;  // The most positions that the text may have.
  Tensor positions;  // Of this pass's tokens within the text. A token that only fills the pass has -1.
  std::map<std::string, Tensor> layers;  // The keys and values of each position, by the name of the layer.
};

class Builder;

// A layer, a block of layers, or a whole model.
struct Layer {
  std::string kind;  // Such as "conv".
  std::function<Value(Builder&, const Value& input)> forward;
  std::string origin;                 // Where the user wrote it, such as "run.yaml:12", or empty.
  std::optional<TokenLimits> tokens;  // Only the families of language models state this.
};

struct TraceOptions {
  bool training = true;
  float share = 1;  // This pass's part of the global batch.
  Tensor keys;      // A RandomKey for each row, from which layers such as dropout draw.
  Shape output;     // The shape of one sample's output, as the targets need it.
  bool must_fit_targets = true;
  int end_token = -1;              // A document ends with this token. It is -1 if there are no documents.
  bool fp8 = false;                // Whether the products on sequences may round their operands to fp8.
  int rows_of_all_ranks = 0;       // In this pass. It is zero unless batch norms are synchronised.
  int documents = 0;               // As in Attention.
  KeyValueCache* cache = nullptr;  // Null unless the pass generates text.
};

// One line of a model's description.
struct TracedLayer {
  std::string name, kind;
  Dims output;  // The shape of one sample, as PyTorch would give it.
};

struct Forward {
  Program ops;
  Tensor output;
  std::vector<TracedLayer> layers;  // A block comes before the layers in it.
};

// Adds the model's buffers to `graph` and its parameters to `store`. An input of i32 is a sequence of tokens,
// whose vocabulary has the size of the output's channels. Throws ModelError.
Forward trace(Graph& graph, ParameterStore& store, const Layer& model, const Tensor& input,
              const TraceOptions& options);

class Builder {
 public:
  // Runs `layer` as a child of the current one. `name` becomes a part of its parameters' names, as the
  // attribute of a PyTorch module does. Layers that are applied under the same name share their parameters.
  Value apply(const std::string& name, const Layer& layer, const Value& input);

  void emit(const Op& op);
  // Only an op that is emitted this way may read the model's tokens.
  void emit_on_tokens(const Op& op) { forward_.ops.push_back(op); }

  // Adds a temporary tensor, in the compute type unless another is given.
  Tensor new_tensor(const Shape& shape) { return new_tensor(shape, store_.compute_type); }
  Tensor new_tensor(const Shape& shape, DType type);

  // Declares a parameter of the current layer, and returns it in f32.
  Tensor parameter(const Parameter& parameter) { return declare(parameter, DType::f32).value; }
  // Declares a parameter of the current layer, and returns it in the compute type, as products need it.
  Tensor compute_parameter(const Parameter& parameter);
  // Declares parameters that differ only in their number of rows, and returns them in the compute type. They
  // lie side by side in memory where their sizes allow it, unless only some of them are frozen.
  std::vector<Tensor> adjacent_parameters(const std::vector<Parameter>& parts);
  // Lists the parameters of these children of the current layer in that order, wherever they lie in memory.
  // The list's order matters to stored files, since initial values and a base's checksum follow it.
  void list_parameters_by_layer(const std::vector<std::string>& children);
  // Declares a running statistic. Returns the running value to read, or if `updates` is set, the tensor to
  // write the batch's value to.
  Tensor statistic(const Parameter& parameter, bool updates);
  // `name` is relative to the current layer.
  bool is_frozen(const std::string& name) const { return declares_base || store_.is_frozen(full_name(name)); }
  std::string full_name(const std::string& name) const;
  // Returns the current layer's part of the KeyValueCache, which has that many channels at each position.
  Tensor cached_keys_and_values(int channels);

  const TraceOptions& options() const { return options_; }
  // Returns a number that no other layer of the model gets, so that its random draws are independent.
  int new_random_stream() { return random_streams_++; }

  // These return the tensor, and fail if the value has another form.
  Tensor require_image(const Value& value) const;
  Tensor require_sequence(const Value& value) const;
  // Returns the tensor. If a flatten is pending, it first reorders the values as PyTorch's flatten does.
  Tensor materialize_flatten(const Value& value);
  // Fails if the window does not fit the input.
  Shape window_output_shape(const Window& window, const Shape& input, int channels) const;
  // Fails if one sample would have that many values. Call it before computing a shape that could overflow.
  void check_sample_size(double values) const;

  // Throws a ModelError that names the current layer. `problem` has the cause, and the remedy on a new line.
  [[noreturn]] void fail(const std::string& problem) const;

  // An embedding leaves these for the layers after it.
  Tensor token_table, token_rows;  // The second has the rows that an adapter trains, if any.
  Tensor positions;                // The position of each token within its document.

  // with_lora sets these for the layers within it.
  std::optional<Lora> lora;
  bool declares_base = false;  // Whether new parameters get Parameter::is_base.
  std::vector<std::string> adapted_layers;

 private:
  friend Forward trace(Graph&, ParameterStore&, const Layer&, const Tensor&, const TraceOptions&);

  struct Scope {
    std::string name, kind, origin;
  };

  Builder(Graph& graph, ParameterStore& store, const TraceOptions& options)
      : graph_(graph), store_(store), options_(options) {}

  const Parameter& declare(Parameter parameter, DType type, const Tensor& after = {});
  Tensor transpose(const Tensor& x, int rows, const Shape& shape);
  Tensor fit_to_targets(const Value& value);

  Graph& graph_;
  ParameterStore& store_;
  const TraceOptions& options_;
  Tensor tokens_;  // The input, if it consists of tokens.
  Scope scope_, last_finished_;
  int random_streams_ = 0;
  std::set<std::string> updated_statistics_;
  Forward forward_;
};

}  // namespace gputrain::nn
