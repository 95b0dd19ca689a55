// Tests which differences between a run's data and a checkpoint's data prevent resuming.
#include "runtime/data/data_properties.hpp"

#include <gtest/gtest.h>

namespace gputrain {
namespace {

const Properties stored_properties{{data_key::train_samples, "36"}};

TEST(DataProperties, OneThatTheCheckpointPredatesIsNoDifference) {
  const Properties current{{data_key::train_samples, "36"}, {"a later key", "1"}};
  EXPECT_EQ(comparable_with(current, stored_properties), stored_properties);
}

TEST(DataProperties, ALaterOneIsComparedIfTheCheckpointHasIt) {
  const Properties current{{"a later key", "1"}};
  EXPECT_EQ(comparable_with(current, {{"a later key", "2"}}), current);
}

TEST(DataProperties, AnOriginalOneIsComparedEvenIfTheCheckpointLacksIt) {
  const Properties current{{data_key::train_samples, "36"}, {data_key::image_list_checksum, "0"}};
  EXPECT_EQ(comparable_with(current, stored_properties), current);
}

}  // namespace
}  // namespace gputrain
