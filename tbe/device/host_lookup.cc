#include "tbe/device/host_lookup.h"

#include <vector>

#include "tbe/internal/lookup/validate.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

using Lookup = absl::Status (Context::*)(const Request&, const Output&, Stream);

absl::Status ThroughGpu(const Engine& engine, Context& context, Lookup lookup, Request request,
                        const Output& out) {
  std::vector<Buffer> copies;
  const auto copy_in = [&](const void* host, int64_t bytes) -> absl::StatusOr<void*> {
    TBE_ASSIGN_OR_RETURN(const Buffer copy, engine.Allocate(bytes));
    TBE_RETURN_IF_ERROR(engine.Copy(copy.data(), host, bytes));
    return copies.emplace_back(copy).data();
  };
  for (IndexSpan* span : {&request.indices, &request.offsets, &request.lengths}) {
    TBE_ASSIGN_OR_RETURN(span->data, copy_in(span->data, span->bytes()));
  }
  if (request.weights != nullptr) {
    TBE_ASSIGN_OR_RETURN(void* weights,
                         copy_in(request.weights, request.indices.size * int64_t{sizeof(float)}));
    request.weights = static_cast<const float*>(weights);
  }
  // The output goes in too, so that what the lookup does not write comes back as it was.
  const int64_t out_bytes = out.size * SizeOf(out.type);
  Output gpu_out = out;
  TBE_ASSIGN_OR_RETURN(gpu_out.data, copy_in(out.data, out_bytes));
  TBE_RETURN_IF_ERROR((context.*lookup)(request, gpu_out, nullptr));
  absl::Status verdict = context.Wait();
  verdict.Update(engine.Copy(out.data, gpu_out.data, out_bytes));
  return verdict;
}

}  // namespace

absl::Status PooledFromHost(const Engine& engine, Context& context, const Request& request,
                            const Output& out) {
  if (!engine.gpu()) return context.Pooled(request, out);
  TBE_RETURN_IF_ERROR(CheckPooled(engine.plan(), kLargestContext, request, out).status());
  return ThroughGpu(engine, context, &Context::Pooled, request, out);
}

absl::Status SequenceFromHost(const Engine& engine, Context& context, const Request& request,
                              const Output& out) {
  if (!engine.gpu()) return context.Sequence(request, out);
  TBE_RETURN_IF_ERROR(CheckSequence(engine.plan(), kLargestContext, request, out).status());
  return ThroughGpu(engine, context, &Context::Sequence, request, out);
}

}  // namespace tbe
