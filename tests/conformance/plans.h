// This file draws the models, features and requests that several conformance tests share.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tbe/context.h"
#include "tests/support/batch.h"

namespace tbe::test {

// Small limits make contexts quick to create.
inline constexpr ContextOptions kSmallContext = {1 << 15, 1 << 12};

// This is the name of the first table of a RandomModel.
inline constexpr char kFirstTable[] = "t0000";

RowFormat RandomFormat(Random& random);
Placement RandomPlacement(Random& random);

// Makes a model whose tables differ in format, dim, alignment and remap.
Model MixedModel(int tables, int max_dim, Random& random);

// WithPositionWeights adds tables of these names. There are three so that, on a backend that places
// tables by turns, one of them is in each place. The last has an array remap.
inline constexpr const char* kWeightTables[] = {"w0", "w1", "w2"};

// Adds the kWeightTables, each with weights for so many positions, which must be a multiple of 3.
Model WithPositionWeights(const Model& model, int positions, Random& random);

// This draws sums and means without options.
std::vector<Feature> RandomFeatures(const Model& model, int count, Random& random);

// This draws any poolings with any options, for a model that has the kWeightTables. It draws
// Pooling::kNone only if `with_unpooled` is set, because that rules out an expanded output.
std::vector<Feature> RandomFeaturesWithOptions(const Model& model, int count, bool with_unpooled,
                                               Random& random);

// This says how the samples of a request get their bags.
enum class Sharing : uint8_t {
  kNone,       // Each sample has its own bags, and the request has no batch sizes.
  kBroadcast,  // Some features have one bag for all the samples.
  kIndexed,    // The request has inverse indices.
  kUnequal,    // The batch sizes are arbitrary, so the output can seldom be expanded.
};

inline constexpr Sharing kSharings[] = {Sharing::kNone, Sharing::kBroadcast, Sharing::kIndexed,
                                        Sharing::kUnequal};

// A RequestSpec gives the rough size of a random request.
struct RequestSpec {
  int samples;
  int longest;       // Each bag has from 0 to this many ids.
  int long_bag = 0;  // If this is not 0, one of the bags has this many ids instead.
};

Batch RandomRequest(const Plan& plan, Sharing sharing, const RequestSpec& spec, Random& random);

}  // namespace tbe::test
