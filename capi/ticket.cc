// These are the C functions for lookups that start early.
#include "tbe/ticket.h"

#include "capi/boundary.h"

struct tbe_ticket {
  std::unique_ptr<tbe::Ticket> ticket;
};

namespace tbe::capi {
extern "C" {

tbe_status tbe_engine_prefetch(const tbe_engine* engine, const tbe_request* request,
                               const tbe_prefetch_options* options, tbe_ticket** ticket) {
  return Create(ticket, [&]() -> absl::StatusOr<std::unique_ptr<Ticket>> {
    TBE_REQUIRE(engine);
    TBE_ASSIGN_OR_RETURN(const Request converted, ToRequest(request));
    TBE_ASSIGN_OR_RETURN(const auto given, OptionsOrDefaults(options));
    TBE_ASSIGN_OR_RETURN(const FloatType type, ToFloatType(given.type));
    const PrefetchOptions how = {type, given.skip_bad_ids != 0 ? BadIds::kSkip : BadIds::kError};
    return given.sequence != 0 ? engine->engine->PrefetchSequence(converted, how)
                               : engine->engine->PrefetchPooled(converted, how);
  });
}

tbe_status tbe_ticket_finish(tbe_ticket* ticket, const tbe_output* out,
                             const tbe_finish_options* options) {
  return Guard([&]() -> absl::Status {
    TBE_REQUIRE(ticket);
    TBE_ASSIGN_OR_RETURN(const Output output, ToOutput(out));
    TBE_ASSIGN_OR_RETURN(const auto given, OptionsOrDefaults(options));
    FinishOptions how = {std::nullopt, given.no_wait == 0, given.version};
    if (given.on_gpu != 0) how.stream = given.stream;
    return ticket->ticket->Finish(output, how);
  });
}

tbe_status tbe_ticket_restart(tbe_ticket* ticket, const tbe_request* request) {
  return Guard([&]() -> absl::Status {
    TBE_REQUIRE(ticket);
    if (request == nullptr) return ticket->ticket->Clear();
    const absl::StatusOr<Request> converted = ToRequest(request);
    if (converted.ok()) return ticket->ticket->Restart(*converted);
    TBE_RETURN_IF_ERROR(ticket->ticket->Clear());
    return converted.status();
  });
}

tbe_status tbe_ticket_wait(tbe_ticket* ticket, int64_t* version) {
  return Guard([&]() -> absl::Status {
    TBE_REQUIRE(ticket);
    TBE_ASSIGN_OR_RETURN(const int64_t seen, ticket->ticket->Wait());
    if (version != nullptr) *version = seen;
    return absl::OkStatus();
  });
}

void tbe_ticket_free(tbe_ticket* ticket) { delete ticket; }

}  // extern "C"
}  // namespace tbe::capi
