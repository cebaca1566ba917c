// This is the C function that cancels long calls.
#include "tbe/cancel.h"

#include "capi/boundary.h"

tbe_status tbe_with_cancellation(int32_t (*is_cancelled)(void* user),
                                 tbe_status (*calls)(void* user), void* user) {
  tbe_status of_calls = TBE_OK;
  const tbe_status status = tbe::capi::Guard([&]() -> absl::Status {
    TBE_REQUIRE(is_cancelled);
    TBE_REQUIRE(calls);
    const tbe::CancelCheck check = [&] { return is_cancelled(user) != 0; };
    const tbe::ScopedCancellation scope(&check);
    of_calls = calls(user);
    return absl::OkStatus();
  });
  return status != TBE_OK ? status : of_calls;
}
