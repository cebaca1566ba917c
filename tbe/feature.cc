#include "tbe/feature.h"

#include <iterator>
#include <tuple>

namespace tbe {

static_assert(std::size(kPoolingNames) == static_cast<size_t>(Pooling::kNone) + 1);

bool operator==(const Feature& a, const Feature& b) {
  const auto fields = [](const Feature& feature) {
    return std::tie(feature.table, feature.pooling, feature.max_length, feature.padding_id,
                    feature.modulo, feature.position_weights);
  };
  return fields(a) == fields(b);
}

std::optional<Pooling> PoolingNamed(std::string_view name) {
  for (size_t i = 0; i < std::size(kPoolingNames); ++i) {
    if (name == kPoolingNames[i]) return static_cast<Pooling>(i);
  }
  return std::nullopt;
}

}  // namespace tbe
