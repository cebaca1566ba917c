#include "tbe/internal/inspect/paused_model.h"

#include <optional>

#include "tbe/internal/rows/copy_rows.h"
#include "tbe/status_macros.h"

namespace tbe {

absl::StatusOr<PausedModel> PausedModel::Of(const Inspector& inspector) {
  const std::shared_ptr<const Engine>& engine = inspector.engine_;
  if (engine == nullptr) return PausedModel(nullptr, inspector.model(), nullptr);
  TBE_ASSIGN_OR_RETURN(UpdatePause pause, engine->PauseUpdates());
  Model model = engine->model();
  // The model of a staged version that has ended has no rows, and this call fails for such a
  // version. It comes second, so `model` has rows if it passes.
  TBE_RETURN_IF_ERROR(engine->WithFeatures({{model.tables().front().name}}).status());
  return PausedModel(std::move(pause), std::move(model), engine);
}

absl::StatusOr<Table> PausedModel::Find(absl::string_view name) const {
  if (const std::optional<int> index = model_.Find(name)) return model_.tables()[*index];
  return InvalidArgument("the model has no table ", Quoted(name));
}

absl::StatusOr<Table> PausedModel::OnHost(const Table& table) const {
  if (table.gpu && engine_ == nullptr) {
    return InvalidArgument("table ", Quoted(table.name),
                           " is in a GPU's memory, so inspect it through an engine");
  }
  return Readable(table, [engine = engine_](void* to, const void* from, int64_t bytes) {
    return engine->Copy(to, from, bytes);
  });
}

}  // namespace tbe
