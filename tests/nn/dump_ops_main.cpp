// dump-ops PRECISION FOLDER runs each op case on the GPU, and writes its operands and results to a
// safetensors file, for tests/end_to_end/test_precision.py.
#include <fstream>
#include <iostream>

#include "runtime/base/json.hpp"
#include "runtime/formats/safetensors.hpp"
#include "tests/nn/op_harness.hpp"
#include "tests/support/gpu.hpp"

namespace gputrain::nn {
namespace {

void add(TensorFileContents& file, const std::string& name, const Dims& dims,
         const std::vector<float>& values) {
  if (values.empty()) return;
  file.tensors[name] = {dims, std::ssize(values), [values](std::int64_t /*first*/, std::span<float> all) {
                          std::ranges::copy(values, all.begin());
                        }};
}

// Both types of 16 bits hold such a value exactly, so the operands are the same for everyone.
void round_to_eight_bits(std::vector<float>& values) {
  for (float& value : values) value = std::round(value * 128) / 128;
}

void dump(OpCase op_case, const std::string& precision, const fs::path& folder) {
  // With this many values, chance has little say in how many ReLUs and maxima a rounding switches.
  op_case.input.n *= static_cast<int>(
      ceil_div<std::int64_t>(200'000, op_case.input.size() * (op_case.vocabulary > 0 ? 16 : 1)));
  const DType type = precision == "bf16" ? DType::bf16 : precision == "fp16" ? DType::f16 : DType::f32;
  OpHarness harness(op_case.prepared(min_size_to_pad), type, on_gpu({.tf32 = precision == "tf32"}));
  OpValues values = harness.sample_values(1);
  round_to_eight_bits(values.input);
  round_to_eight_bits(values.doutput);
  for (auto& weight : values.weights) round_to_eight_bits(weight.second);
  const OpResults results = harness.run(values);

  const Shape& in = op_case.input;
  const Shape& out = harness.output_shape();
  TensorFileContents file{.metadata = {{"layers", op_case.layers},
                                       {"frozen", json_text(op_case.frozen)},
                                       {"vocabulary", std::to_string(op_case.vocabulary)},
                                       {"end_token", std::to_string(op_case.end_token)}}};
  add(file, "input", {in.n, in.h, in.w, in.c}, values.input);
  add(file, "dinput", {in.n, in.h, in.w, in.c}, results.dinput);
  add(file, "output", {out.n, out.h, out.w, out.c}, results.output);
  add(file, "doutput", {out.n, out.h, out.w, out.c}, values.doutput);
  for (const Parameter& parameter : harness.parameters()) {
    const std::string& name = parameter.name;
    const auto add_parameter = [&](const std::string& prefix, std::vector<float> own) {
      to_torch_order(parameter, own);
      add(file, prefix + name, parameter.torch_shape, own);
    };
    add_parameter("weight/", values.weights.at(name));
    if (parameter.is_trainable()) add_parameter("gradient/", results.gradients.at(name));
  }
  std::ofstream output(folder / op_case.name, std::ios::binary);
  write_safetensors(file, op_case.name, [&](std::string_view bytes) { output << bytes; });
}

}  // namespace
}  // namespace gputrain::nn

int main(int count, char** arguments) try {
  if (count != 3) throw std::invalid_argument("usage: dump-ops PRECISION FOLDER");
  for (const gputrain::nn::OpCase& op_case : gputrain::nn::op_cases()) {
    if (!op_case.layers.empty()) gputrain::nn::dump(op_case, arguments[1], arguments[2]);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
