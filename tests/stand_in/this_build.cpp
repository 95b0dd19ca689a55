// Has the programs in the build's pool/ folder accept GPUs, even if the build has no CUDA.
#include "runtime/devices/usability.hpp"

gputrain::Requirements gputrain::Requirements::of_this_build() { return {}; }
