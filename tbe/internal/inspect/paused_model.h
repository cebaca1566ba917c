// A PausedModel is what one call of an Inspector, or of Diff, reads its tables from.
#pragma once

#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "tbe/engine.h"
#include "tbe/inspect.h"
#include "tbe/model.h"

namespace tbe {

// If the inspector has an engine, this holds the version that is served, and makes the engine's
// updates wait for as long as it lives. A plain model may be served in place by an engine too, so
// also take ReadLocks (tbe/internal/rows/write_lock.h) on the tables that you read. Take them after
// the last PausedModel is made, because a pause waits for updates that those locks would block.
class PausedModel {
 public:
  static absl::StatusOr<PausedModel> Of(const Inspector& inspector);

  const Model& model() const { return model_; }

  // Returns the table with this name. An unknown name is InvalidArgument.
  absl::StatusOr<Table> Find(absl::string_view name) const;

  // Returns one of the model's tables in a form that ReadRows (tbe/row_source.h) takes, with its
  // remap in host memory.
  absl::StatusOr<Table> OnHost(const Table& table) const;

 private:
  PausedModel(UpdatePause pause, Model model, std::shared_ptr<const Engine> engine)
      : pause_(std::move(pause)), model_(std::move(model)), engine_(std::move(engine)) {}

  UpdatePause pause_;
  Model model_;
  std::shared_ptr<const Engine> engine_;
};

}  // namespace tbe
