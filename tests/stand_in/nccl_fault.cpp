// A library to preload before NCCL. Once the file $STAND_IN_LINK_DOWN exists, it reports a failed link, as
// NCCL does when a cable is pulled.
#include <filesystem>

#include "tests/stand_in/machine.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): the name is NCCL's
extern "C" int ncclCommGetAsyncError(void* /*communicator*/, int* status) {
  constexpr int system_error = 2;
  *status = std::filesystem::exists(stand_in::variable("STAND_IN_LINK_DOWN")) ? system_error : 0;
  return 0;
}
