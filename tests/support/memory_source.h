// Models whose rows an engine cannot read directly.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "tbe/row_source.h"

namespace tbe::test {

// Hands out the rows of a model in host memory. Set the hooks before an engine has it.
class MemorySource : public RowSource, public std::enable_shared_from_this<MemorySource> {
 public:
  explicit MemorySource(Model rows) : rows_(std::move(rows)) {}

  // The same tables, with those of every `step`th number behind this source.
  Model Remote(int step = 1) const;

  // Fails the test if it is asked for a row that the table lacks.
  absl::Status Fetch(absl::Span<const RowFetch> fetches) const override;
  absl::StatusOr<std::optional<Model>> Successor() const override { return successor(); }
  std::chrono::milliseconds deadline() const override { return time_limit; }

  std::function<absl::Status()> before_fetch = [] { return absl::OkStatus(); };
  std::function<absl::StatusOr<std::optional<Model>>()> successor = [] { return std::nullopt; };
  std::chrono::milliseconds time_limit = std::chrono::minutes(1);

 private:
  Model rows_;
};

inline Model Remote(const Model& model, int step = 1) {
  return std::make_shared<MemorySource>(model)->Remote(step);
}

}  // namespace tbe::test
