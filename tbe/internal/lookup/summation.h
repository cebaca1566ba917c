// The order in which a bag is summed. It is part of the bitwise contract: see docs/numerics.md.
#pragma once

namespace tbe {

// A bag is cut, by position, into runs of this many ids. A run is summed in order.
inline constexpr int kRunLength = 32;

// The runs are the leaves of a tree. A node adds this many children, from left to right.
inline constexpr int kTreeFanOut = 16;

// The ids under one node of the lowest level.
inline constexpr int kSegmentLength = kRunLength * kTreeFanOut;

}  // namespace tbe
