// The worker's side of generating text.
#pragma once

#include "runtime/comm/messages.hpp"
#include "runtime/worker/device.hpp"

namespace gputrain {

// Sends a GeneratedToken as soon as it is drawn. A request to stop ends all continuations.
void continue_prompts(const GenerationJob& job, nn::Generator& generator, const WorkerStatus& status,
                      const std::function<void(const WorkerMessage&)>& send);

}  // namespace gputrain
