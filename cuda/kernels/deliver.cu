// This file has the kernels with which a graph finishes a ticket (tbe/ticket.h). A plain copy would
// not do, because only the replay can know how long the result is, and whether there is one.
#include "cuda/kernels/launch.cuh"

namespace tbe::cuda {
namespace {

constexpr int kPieceBytes = sizeof(uint4);
constexpr int64_t kMaxBlocks = 2048;

// Each block reads the offer from GPU memory, because reads of one word over the bus take turns,
// at about a microsecond each.
__global__ void ReadOffer(TicketOffer* offer, int64_t* on_gpu) {
  if (threadIdx.x != 0) return;
  *on_gpu = static_cast<volatile TicketOffer*>(offer)->bytes;
  if (*on_gpu < 0) offer->was_empty = 1;
}

// A lane owns one piece of a row at a time.
__global__ void Deliver(const uint8_t* result, const int64_t* offer, const OutputRegion to) {
  const int64_t offered = *offer;
  const int thread = blockIdx.x * blockDim.x + threadIdx.x;
  const int threads = gridDim.x * blockDim.x;
  if (offered < 0) return to.FillWithNan(thread, threads);
  const int64_t row_bytes = min(to.columns * to.element_bytes, offered);
  const int64_t pieces = (row_bytes + kPieceBytes - 1) / kPieceBytes;
  for (int64_t i = thread; i < pieces * to.rows; i += threads) {
    const int64_t row = to.rows == 1 ? 0 : i / pieces;
    const int64_t at = (i - row * pieces) * kPieceBytes;
    const uint8_t* from = result + row * row_bytes + at;
    uint8_t* out = static_cast<uint8_t*>(to.data) + row * to.stride * to.element_bytes + at;
    const int64_t bytes = min(row_bytes - at, int64_t{kPieceBytes});
    const auto bits = reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(out) | bytes;
    if (bits % kPieceBytes == 0) {
      *reinterpret_cast<uint4*>(out) = *reinterpret_cast<const uint4*>(from);
    } else {
      for (int byte = 0; byte < bytes; ++byte) out[byte] = from[byte];
    }
  }
}

}  // namespace

cudaError_t LaunchDeliver(const uint8_t* result, TicketOffer* offer, int64_t* scratch,
                          const OutputRegion& to, cudaStream_t stream) {
  const int64_t pieces = DivideUp(to.columns * to.element_bytes, kPieceBytes) * to.rows;
  const int64_t threads = pieces < kMaxBlocks * kThreads ? pieces + 1 : kMaxBlocks * kThreads;
  const cudaError_t error = LaunchThreads(ReadOffer, 1, stream, offer, scratch);
  return error != cudaSuccess ? error
                              : LaunchThreads(Deliver, threads, stream, result, scratch, to);
}

cudaError_t LoadDeliverKernel() { return Load(ReadOffer, Deliver); }

}  // namespace tbe::cuda
