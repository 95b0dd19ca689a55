// Reads the binary versions of CIFAR-10 and CIFAR-100. Bad files throw InputError.
#pragma once

#include "runtime/kinds/arrays/array_pair.hpp"

namespace gputrain {

// Reads the files in `root`, or in the folder that CIFAR's archive unpacks to there.
SourceArrays read_cifar(const ConfigKeys& config, const fs::path& root);
// Appends the images and labels of one file to `pair`. `label_bytes` is 1 for CIFAR-10 and 2 for CIFAR-100.
// `name` is the file's name in messages.
void append_cifar_records(const std::string& name, std::string_view bytes, std::size_t label_bytes,
                          ArrayPair& pair);

}  // namespace gputrain
