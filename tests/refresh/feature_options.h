// A model that uses every option of a feature, and a check that an engine serves it rightly. The
// tests of the cluster use these too.
#pragma once

#include <cstdint>
#include <vector>

#include "tbe/engine.h"
#include "tests/support/random.h"

namespace tbe::test {

// The table "users" has this key for its default row, besides the keys from -20 to 19 but -1.
inline constexpr int64_t kKeyOfDefaultRow = INT64_MIN;

// These read the tables "items", "positions" and "users".
std::vector<Feature> FeaturesWithEachOption();

// Returns those three tables, with random sizes and rows that updates can change. The model stores
// FeaturesWithEachOption().
Model ModelWithEachOption(Random& random);

// Looks up random requests in each way through `engine`, which must have FeaturesWithEachOption().
// It fails the test unless the output, and the count of missing keys, are the reference's for
// `contents`. The ids are few, so that they come back while a cache still has their rows.
void ExpectEachOptionServed(const Engine& engine, const Model& contents, Random& random);

}  // namespace tbe::test
