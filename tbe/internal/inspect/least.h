// Least picks the first few items of a sorted order out of very many, without holding them all.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

namespace tbe {

// A Least keeps the `limit` least of the items that it is given. It holds at most twice that many,
// and takes constant time for each item on average. One thread at a time may use it.
template <typename Item, typename Less = std::less<Item>>
class Least {
 public:
  explicit Least(int64_t limit) : limit_(limit) {}

  void Add(const Item& item) {
    if (limit_ == 0 || (bound_ && !Less()(item, *bound_))) return;
    items_.push_back(item);
    if (items_.size() / 2 >= limit_) Trim();
  }

  // Returns the items that it has kept, in ascending order.
  std::vector<Item> Take() && {
    Trim();
    std::sort(items_.begin(), items_.end(), Less());
    return std::move(items_);
  }

 private:
  void Trim() {
    if (items_.size() <= limit_) return;
    std::nth_element(items_.begin(), items_.begin() + limit_, items_.end(), Less());
    bound_ = items_[limit_];
    items_.resize(limit_);
  }

  const uint64_t limit_;
  std::vector<Item> items_;
  std::optional<Item> bound_;  // This is the least item that has been dropped.
};

}  // namespace tbe
