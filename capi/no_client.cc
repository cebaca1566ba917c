// tbe_model_publish in libtbe.so.
#include "capi/boundary.h"

tbe_status tbe_model_publish(const tbe_model* /*model*/, const char* /*address*/,
                             const tbe_publish_options* /*options*/) {
  return tbe::capi::Fail(absl::StatusCode::kUnimplemented,
                         "this program has no client of a cluster: link libtbe_valkey.so");
}
