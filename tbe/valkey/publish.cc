// This file publishes a live engine, by way of the Publish of a Model that //:valkey defines.
#include "tbe/valkey/publish.h"

#include "tbe/internal/util/exceptions.h"
#include "tbe/status_macros.h"

namespace tbe {

absl::StatusOr<PublishReport> Publish(const Engine& engine, const std::string& address,
                                      const PublishOptions& options) {
  return CatchExceptions([&]() -> absl::StatusOr<PublishReport> {
    TBE_ASSIGN_OR_RETURN(UpdatePause pause, engine.PauseUpdates());
    TBE_ASSIGN_OR_RETURN(const Model model, engine.StreamModel());
    PublishOptions resuming = options;
    resuming.switched = [&] {
      pause.reset();
      if (options.switched) options.switched();
    };
    return Publish(model, address, resuming);
  });
}

}  // namespace tbe
