// Knows the names that other programs give to tensors, and turns them into those of our models.
#pragma once

#include "nn/graph/parameters.hpp"
#include "runtime/formats/safetensors.hpp"

namespace gputrain {

// Drops the prefix that a wrapper put before the model's names, such as "module." or "_orig_mod.", and
// returns it. Tensors without the prefix belong to the wrapper, such as the class weights of its loss, and
// are dropped too.
std::string drop_wrapper_prefix(TensorFile& file, const nn::Parameters& parameters);

// Undoes the ways in which transformers' files of one model differ, so that a tied or an unused tensor is
// left out and every name starts as in the model with its head.
void use_canonical_names(TensorFile& file, const nn::Parameters& parameters);

// Recognises a published classifier by the names of its first and last layers. If the file is to be used on
// photos, its first layer is enough.
bool seems_trained_on_imagenet(const TensorFile& file, bool is_for_photos);

}  // namespace gputrain
