// Reads the binary versions of CIFAR-10 and CIFAR-100. Bad files throw InputError.
#pragma once

#include "runtime/config/settings.hpp"
#include "runtime/data/array_pair.hpp"

namespace gputrain {

Sources read_cifar(const Settings& settings);
void append_cifar_records(const std::string& name, std::string_view bytes, std::size_t label_bytes,
                          ArrayPair& pair);

}  // namespace gputrain
