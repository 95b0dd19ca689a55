// The keys of the formats whose samples are arrays, and the functions that other kinds share with them.
#pragma once

#include "runtime/data/kind.hpp"
#include "runtime/kinds/arrays/augment.hpp"

namespace gputrain {

struct ArrayFiles {
  fs::path inputs, targets;
};

struct ArrayOptions {
  fs::path path;
  ArrayFiles train;
  std::optional<ArrayFiles> val;
  std::optional<fs::path> split_by, split_order;
  std::string layout;  // It is empty unless the config states it.
  Shape shape, target_shape;
  std::optional<bool> host_inputs_are_bytes;  // Whether data.type is uint8; empty if the key is absent.
  PixelAugmentation pixel_augment;

  bool is_signal() const { return layout == "ncl" || layout == "nlc"; }
};

ArrayOptions read_array_options(const Value& section, DataSettings& data);
// Reads data.encoding, which kinds with files of text take.
std::optional<std::string> read_encoding(const Value& value);

// Returns the value of data.layout, such as "nhwc".
const char* layout_name(bool is_signal, bool channels_last);
bool is_array_file(const fs::path& file);
void configure_array_inference(const Preprocessing& model, const InferenceFiles& files, Config& config);

// Returns whether the array files are NHWC rather than NCHW.
inline bool has_channels_last(const DataSchema& schema) { return schema.state.value("channels_last", false); }

}  // namespace gputrain
