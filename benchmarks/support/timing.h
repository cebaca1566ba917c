// These helpers read the wall clock and take percentiles of the times.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <vector>

namespace tbe::bench {

using Clock = std::chrono::steady_clock;
using Samples = std::vector<double>;

inline double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// There must be a sample, and `percent` must be below 100.
inline double Percentile(Samples samples, double percent) {
  const auto rank = static_cast<ptrdiff_t>(static_cast<double>(samples.size()) * percent / 100);
  std::nth_element(samples.begin(), samples.begin() + rank, samples.end());
  return samples[rank];
}

inline double Median(const Samples& samples) { return Percentile(samples, 50); }

}  // namespace tbe::bench
