// The worker's side of generating text.
#pragma once

#include "runtime/comm/messages.hpp"
#include "runtime/worker/device.hpp"

namespace gputrain {

// Sends a GeneratedToken as soon as it is drawn. A request to stop ends all continuations.
inline void continue_prompts(const GenerationJob& job, nn::Generator& generator, const WorkerStatus& status,
                             const std::function<void(const WorkerMessage&)>& send) {
  const nn::RandomKey key = nn::random_key(job.seed, nn::RandomUse::generation);
  for (int index = 0; index < std::ssize(job.prompts); ++index) {
    const std::vector<int>& prompt = job.prompts[index];
    const auto length = static_cast<int>(prompt.size());
    std::vector<int> drawn;
    for (int count = 0; count < std::min(job.max_tokens, job.capacity - length); ++count) {
      if (job.ending_of(drawn) > 0 || status.stop.stop_requested()) break;
      const std::optional<int> token =
          job.sampler.draw(count == 0 ? generator.logits_after(prompt, 0)
                                      : generator.logits_after(std::span(drawn).last(1), length + count - 1),
                           key.at(count));
      if (!token)
        throw InputError(
            "the model's logits are not finite\ntry --set train.precision=fp32, or other weights");
      send(GeneratedToken{index, drawn.emplace_back(*token)});
    }
  }
}

}  // namespace gputrain
