add_executable(example-train train.cpp)
target_link_libraries(example-train PRIVATE gputrain::gputrain)
add_dependencies(example-train gputrain-probe gputrain-worker)
