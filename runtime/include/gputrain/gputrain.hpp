// Includes the whole public interface, which depends only on the standard library.
#pragma once

#include <gputrain/config.hpp>
#include <gputrain/devices.hpp>
#include <gputrain/errors.hpp>
#include <gputrain/export.hpp>
#include <gputrain/layers.hpp>
#include <gputrain/predictor.hpp>
#include <gputrain/rank.hpp>
#include <gputrain/sweep.hpp>
#include <gputrain/tensor.hpp>
#include <gputrain/text.hpp>
#include <gputrain/train.hpp>
