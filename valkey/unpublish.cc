// This file implements Unpublish, which has the catalog remove a name.
#include "tbe/internal/util/exceptions.h"
#include "tbe/status_macros.h"
#include "tbe/valkey/publish.h"
#include "valkey/catalog.h"

namespace tbe {

absl::Status Unpublish(const std::string& address, const PublishOptions& options) {
  return CatchExceptions([&]() -> absl::Status {
    TBE_ASSIGN_OR_RETURN(const valkey::Address parsed, valkey::ParseAddress(address));
    TBE_RETURN_IF_ERROR(valkey::CheckTimeLimit("a deadline", options.deadline));
    valkey::Cluster cluster(parsed);
    valkey::Catalog catalog(cluster, valkey::Keys(parsed.name), options.deadline,
                            options.skip_replica_wait);
    return Within(catalog.RemoveName(), parsed.ToString());
  });
}

}  // namespace tbe
