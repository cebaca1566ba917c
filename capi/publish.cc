// tbe_model_publish in libtbe_valkey.so.
#include "tbe/valkey/publish.h"

#include <chrono>

#include "capi/boundary.h"

tbe_status tbe_model_publish(const tbe_model* model, const char* address,
                             const tbe_publish_options* options) {
  return tbe::capi::Guard([&]() -> absl::Status {
    TBE_REQUIRE(model);
    TBE_REQUIRE(address);
    TBE_ASSIGN_OR_RETURN(const tbe_publish_options given, tbe::capi::OptionsOrDefaults(options));
    tbe::PublishOptions how;
    if (given.grace_ms != 0) how.grace = std::chrono::milliseconds(given.grace_ms);
    if (given.deadline_ms != 0) how.deadline = std::chrono::milliseconds(given.deadline_ms);
    how.force = given.force != 0;
    if (given.progress != nullptr) {
      how.progress = [&](int64_t done, int64_t total) { given.progress(given.user, done, total); };
    }
    if (given.switched != nullptr) how.switched = [&] { given.switched(given.user); };
    return tbe::Publish(model->model, address, how).status();
  });
}
