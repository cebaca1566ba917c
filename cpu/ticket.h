// This file makes the memory of a ticket (tbe/ticket.h) for the CPU.
#pragma once

#include <memory>

#include "tbe/internal/prefetch/ticket_backend.h"
#include "tbe/memory.h"

namespace tbe::cpu {

// A null `allocator` means HugePageAllocator().
std::shared_ptr<TicketBackend> NewTicket(std::shared_ptr<Allocator> allocator);

}  // namespace tbe::cpu
