// A model's parameters, and where each lies in the graph's buffers.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "nn/graph/graph.hpp"

namespace gputrain::nn {

// Optimizer groups can select parameters by their role.
enum class Role : std::uint8_t { weight, bias, norm_weight, norm_bias, running_mean, running_variance };

struct Initializer {
  enum Kind { constant, uniform, normal };

  Kind kind = constant;
  float value = 0;  // The constant, the bound of the uniform range, or the standard deviation.
};

// One tensor of PyTorch's state_dict: a weight, a bias or a running statistic.
struct Parameter {
  std::string name;
  Role role = Role::weight;
  Shape shape;
  Dims torch_shape;  // The shape in files.
  Initializer initializer;
  float momentum = 0;  // Only running statistics have one.
  // Whether it belongs to the model under an adapter. It is then frozen, and files name that model instead
  // of holding it.
  bool is_base = false;

  // ParameterStore fills in the rest. A frozen parameter has only the copies that ops read.
  bool is_frozen = false;
  bool is_read_in_f32 = false;
  Tensor value;     // In f32.
  Tensor half;      // In the compute type, if that has 16 bits.
  Tensor gradient;  // In f32. For a running statistic, this holds the batch's statistic instead.

  bool is_statistic() const { return role == Role::running_mean || role == Role::running_variance; }
  bool is_trainable() const { return !is_frozen && !is_statistic(); }
  // Whether this is a statistic that training updates.
  bool is_running() const { return !is_frozen && is_statistic(); }
  // Returns the name without its last part, such as "layer1.0.bn1" for "layer1.0.bn1.weight".
  std::string layer_name() const { return name.substr(0, name.rfind('.')); }
};

// In the order of their layers in the forward pass.
using Parameters = std::vector<Parameter>;

// Returns those that training changes, statistics included.
Parameters without_frozen(Parameters parameters);
Parameters only_trainable(Parameters parameters);
// Returns those that weights files hold.
Parameters without_base(Parameters parameters);

// These count single values, not tensors.
std::int64_t count_values(const Parameters& parameters);
std::int64_t count_trainable(const Parameters& parameters);

// Whether `name` equals `prefix` or continues it after a dot: "layer1" matches "layer1.0", but not "layer10".
bool has_name_prefix(const std::string& name, const std::string& prefix);

// Parameters start at multiples of this many values in a flat buffer. That puts 16-bit weights on the
// 256-byte boundaries that cuBLASLt's fastest kernels need.
constexpr int parameter_alignment = 128;

// A weight with many rows, such as one for each token, is followed by rows of zeros up to this number. A
// product can then use it as it lies, in a size that suits the tensor cores.
constexpr int with_spare_rows(int rows) { return rows >= 4096 && rows % 8 != 0 ? round_up(rows, 64) : rows; }

// Returns the shape of `length` values of a flat buffer. It has rows, since one axis could not hold them all.
inline Shape flat_shape(std::int64_t length) {
  return {static_cast<int>(length / parameter_alignment), 1, 1, parameter_alignment};
}

// Trainable parameters side by side, at the same offsets in each buffer.
struct FlatBuffers {
  Tensor weights, gradients;
  Tensor half_weights;  // Absent if the compute type is f32.
};

// A parameter with fewer values is never paged, since fetching it would cost more than it saves.
constexpr std::int64_t min_size_to_page = 1 << 18;

// Allocates parameters as they are declared. All programs of a graph share one store.
//
// Trainable parameters lie side by side in flat buffers, so those whose gradients the backward pass has
// finished form one slice at the end. Running statistics have flat buffers of their own. A frozen parameter
// gets a single buffer, in the type that its op reads. With `pages_weights`, each large trainable parameter
// has flat buffers of its own, which are pages.
class ParameterStore : public FlatBuffers {
 public:
  // Parameters are frozen if their name has one of `frozen_prefixes`, or if `freezes_all` is set.
  ParameterStore(Graph& graph, DType compute_type, std::vector<std::string> frozen_prefixes = {},
                 bool freezes_all = false);

  // Adds the parameter unless one has that name already, and makes sure that it has a copy in `type`, which
  // is f32 or the compute type. It is placed behind the parameter `after`, if that is given and can be
  // followed. The reference is valid until the next call.
  const Parameter& declare(Graph& graph, Parameter parameter, DType type, const Tensor& after = {});

  // Gives the parameters that have these prefixes their order. They must be neighbours in the list.
  void sort_by_prefix(const std::vector<std::string>& prefixes);

  // Adds zeros to the trainable parameters' buffers, until they have that many equal and aligned parts, none
  // of them empty.
  void lengthen_to_divide_by(Graph& graph, int parts);

  bool is_frozen(const std::string& name) const;
  // Returns the length of all flat buffers of weights together, the pages' included.
  std::int64_t length() const;
  // Returns those buffers' gradients.
  std::vector<Tensor> all_gradients() const;

  DType compute_type;
  bool pages_weights = false;
  Parameters parameters;

  std::vector<FlatBuffers> pages;
  // The first block of `batch_statistics` holds the LossTotals, which are likewise summed over passes and
  // ranks. The same block of `running_statistics` is unused.
  Tensor running_statistics, batch_statistics;

 private:
  FlatBuffers add_flat_buffers(Graph& graph, Lifetime lifetime) const;
  FlatBuffers& buffers_for(Graph& graph, const Parameter& parameter, const Tensor& after);
  void allocate_in_flat_buffers(Graph& graph, Parameter& parameter, const Tensor& after);

  std::vector<std::string> frozen_prefixes_;
  bool freezes_all_;
  std::map<std::string, std::size_t> index_by_name_;
};

}  // namespace gputrain::nn
