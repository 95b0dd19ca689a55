// Gives large parameters a lasting place other than the one in which ops read them: divided among the ranks,
// in the host's memory, or both.
#pragma once

#include "nn/step/step_graph.hpp"

namespace gputrain::nn {

// Turns the large frozen parameters into pages, if the recipe asks for that, and lists all pages in the
// graph. `averages` is as in StepGraph. It must be called when all programs are built.
void finish_pages(Graph& graph, const Parameters& parameters, const Recipe& recipe,
                  const std::map<int, int>& averages = {});

// Returns a program that takes part in the fetches of `ops`, and computes nothing.
Program only_fetches_of(Graph& graph, const Program& ops);

}  // namespace gputrain::nn
