#include "tbe/device/host_lookup.h"

#include "tbe/internal/lookup/backend.h"

namespace tbe {

absl::Status PooledFromHost(const Engine& /*engine*/, Context& context, const Request& request,
                            const Output& out) {
  return ContextBackend::Of(context).LookUp(Operation::kPooled, request, out, std::nullopt);
}

absl::Status SequenceFromHost(const Engine& /*engine*/, Context& context, const Request& request,
                              const Output& out) {
  return ContextBackend::Of(context).LookUp(Operation::kSequence, request, out, std::nullopt);
}

}  // namespace tbe
