// This file makes the memory of a ticket (tbe/ticket.h) for a GPU.
#pragma once

#include <memory>

#include "cuda/runtime.h"
#include "tbe/executor.h"
#include "tbe/internal/prefetch/ticket_backend.h"

namespace tbe::cuda {

// `has_callbacks` says that the user has supplied an allocator or a log sink. `executor` is as for
// HostStaging.
absl::StatusOr<std::shared_ptr<TicketBackend>> NewTicket(const Gpu& gpu, bool has_callbacks,
                                                         std::shared_ptr<Executor> executor);

}  // namespace tbe::cuda
