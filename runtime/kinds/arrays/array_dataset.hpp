// Reads arrays in each of their formats, and makes a data set of them.
#pragma once

#include <memory>

#include "runtime/data/sample_source.hpp"
#include "runtime/kinds/arrays/array_pair.hpp"
#include "runtime/kinds/arrays/options.hpp"

namespace gputrain {

// Finds and reads the arrays that the config's `data` section names. Throws InputError.
SourceArrays read_sources(const DataJob& job, const ArrayOptions& options);

// Appends the images and labels of one CIFAR file to `pair`. `label_bytes` is 1 for CIFAR-10 and 2 for
// CIFAR-100. `name` is the file's name in messages.
void append_cifar_records(const std::string& name, std::string_view bytes, std::size_t label_bytes,
                          ArrayPair& pair);

Dataset load_arrays(const DataJob& job, SourceArrays sources);

// Returns a reader for a data set whose storage is `files`.
std::unique_ptr<SampleSource> open_array_files(const DataDescription& data, const SharedMemory& memory);

}  // namespace gputrain
