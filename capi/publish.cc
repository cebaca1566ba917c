// These are the C functions that publish to a cluster, and remove a name from it. Without //:valkey
// they return an error.
#include "tbe/valkey/publish.h"

#include <chrono>

#include "capi/boundary.h"

namespace tbe::capi {
namespace {

absl::StatusOr<PublishOptions> ToPublishOptions(const tbe_publish_options* options) {
  TBE_ASSIGN_OR_RETURN(const tbe_publish_options given, OptionsOrDefaults(options));
  PublishOptions how;
  if (given.grace_ms != 0) how.grace = std::chrono::milliseconds(given.grace_ms);
  if (given.deadline_ms != 0) how.deadline = std::chrono::milliseconds(given.deadline_ms);
  how.force = given.force != 0;
  how.skip_room_check = given.skip_room_check != 0;
  how.skip_replica_wait = given.skip_replica_wait != 0;
  if (given.progress != nullptr) {
    how.progress = [given](int64_t done, int64_t total) {
      given.progress(given.user, done, total);
    };
  }
  return how;
}

// `tables` is a Model or an Engine.
template <typename Tables>
absl::Status PublishTo(const Tables& tables, const char* address,
                       const tbe_publish_options* options) {
  TBE_REQUIRE(address);
  TBE_ASSIGN_OR_RETURN(const PublishOptions how, ToPublishOptions(options));
  return Publish(tables, address, how).status();
}

}  // namespace

extern "C" tbe_status tbe_model_publish(const tbe_model* model, const char* address,
                                        const tbe_publish_options* options) {
  return Guard([&]() -> absl::Status {
    TBE_REQUIRE(model);
    return PublishTo(model->model, address, options);
  });
}

extern "C" tbe_status tbe_engine_publish(const tbe_engine* engine, const char* address,
                                         const tbe_publish_options* options) {
  return Guard([&]() -> absl::Status {
    TBE_REQUIRE(engine);
    return PublishTo(*engine->engine, address, options);
  });
}

extern "C" tbe_status tbe_unpublish(const char* address, const tbe_publish_options* options) {
  return Guard([&]() -> absl::Status {
    TBE_REQUIRE(address);
    TBE_ASSIGN_OR_RETURN(const PublishOptions how, ToPublishOptions(options));
    return Unpublish(address, how);
  });
}

}  // namespace tbe::capi
