// This file sets the order in which the rows of a bag are added. Floating-point addition is not
// associative, so every device must keep to this order to give the same bits. A change here changes
// the output of lookups. See docs/numerics.md.
#pragma once

namespace tbe {

// A bag is cut into runs of this many consecutive ids, and the rows of a run are added in order.
// Shorter runs would split bags of ordinary length on a GPU, and longer ones would lengthen the
// chain of loads that a small request waits for.
inline constexpr int kRunLength = 32;

// The runs are the leaves of a tree. Each node adds up to this many children, from left to right.
inline constexpr int kTreeFanOut = 16;

// A segment is a node of the lowest level of that tree. It covers this many ids.
inline constexpr int kSegmentLength = kRunLength * kTreeFanOut;

}  // namespace tbe
