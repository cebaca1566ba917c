// This file is the host's interface to the GPU's kernels: their parameters, and the functions that
// launch them. Those functions only queue work on a stream. They neither check their arguments nor
// wait.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "cuda/kernels/control_block.h"
#include "cuda/kernels/feature_shape.h"
#include "cuda/kernels/row_shape.h"
#include "cuda/kernels/tile_plan.h"
#include "tbe/internal/lookup/summation.h"
#include "tbe/request.h"

namespace tbe::cuda {

constexpr int64_t DivideUp(int64_t value, int64_t unit) { return (value + unit - 1) / unit; }

// FetchedExtras says where the other data of a feature are among the fetched rows, in their unit.
struct FetchedExtras {
  uint32_t default_row;       // kNoRow if there is none
  uint32_t position_weights;  // These are floats.
  int32_t position_weight_count;
};

// FetchedRows holds the rows that were fetched for one lookup from tables that are not on the GPU.
struct FetchedRows {
  // The kernels address a fetched row as they do a row of a table whose stride is this many bytes.
  static constexpr int kUnit = 4;
  static constexpr int64_t kMaxBytes = kMaxRows * kUnit;

  const FetchedPlace* places = nullptr;  // one for each position in `indices`
  const uint8_t* rows = nullptr;
  int32_t count = 0;                      // of places; bad offsets can lead to positions past them
  const FetchedExtras* extras = nullptr;  // one for each feature, or null if none has any
};

// LookupParams holds the parameters that the pooled and the sequence kernels have in common.
struct LookupParams {
  // The batch sizes of up to this many features travel in the parameters, and need no other launch.
  static constexpr int kMaxInlineFeatures = 128;

  // Kernels must take the shape's map from here. Their parameters must be __grid_constant__.
  TBE_HOST_DEVICE BagMap map() const {
    BagMap map = shape.map;
    if (has_inline_first_bags) map.MoveTo(inline_first_bags);
    return map;
  }

  // An earlier kernel writes the batch sizes that do not fit in the parameters.
  TBE_HOST_DEVICE bool has_first_bags_in_memory() const {
    return shape.map.first_bags() != nullptr && !has_inline_first_bags;
  }

  // This gives what map().FirstBag does, in fewer instructions.
  TBE_HOST_DEVICE int32_t FirstBag(int feature) const {
    return has_inline_first_bags ? inline_first_bags[feature] : shape.map.FirstBag(feature);
  }

  const DeviceFeature* features;
  ControlBlock* control;
  FaultReport* report;
  const uint8_t* zero_row;  // An id without a row reads these zero bytes.
  int32_t feature_count;
  int32_t check_blocks;  // The checks of the request take the warps of this many blocks.
  bool skip_bad_ids;
  bool in_graph;  // The lookup is being captured, and so must pass the gate (graph_gate.cuh).

  RequestShape shape;
  IndexSpan indices;
  IndexSpan offsets;  // the request's, or what ScanLengths made of its lengths
  IndexSpan lengths;

  FeatureCounters* counters;
  OutputRegion region;  // This is filled with NaN after any fault but a bad id.
  IndexSpan inverse_indices;
  FetchedRows fetched = {};

  bool has_inline_first_bags = false;
  int32_t inline_first_bags[kMaxInlineFeatures + 1] = {};
};

// LongBagScratch is the GPU memory in which blocks leave the partial sums of a long bag, which is
// one of several segments. The bag's segments have consecutive slots, starting at FirstSlot of its
// first position. There are two slots for each kSegmentLength positions, so its slots end before
// those of the next long bag begin.
struct LongBagScratch {
  TBE_HOST_DEVICE static constexpr int64_t FirstSlot(int64_t position) {
    return position / kSegmentLength * 2;
  }

  float* sums;         // [slot][sums_per_slot]
  uint32_t* arrivals;  // [slot][slices_per_slot], all zero between lookups
  int32_t sums_per_slot;
  int32_t slices_per_slot;
};

// A PooledShape says how many blocks a pooled lookup has, and how much work a tile should get. That
// affects only its speed. A wave is as many blocks as the GPU runs at once.
struct PooledShape {
  uint32_t workers;        // A plan may have this many tiles. Each takes a block.
  int32_t tile_words;      // A block has this many for the ids and the sums of a task.
  int32_t first_wave;      // This many blocks start at once.
  float per_lane_of_wave;  // This is 1 over the lanes that one wave can keep busy.
  int32_t plan_number;     // The lookup uses this one of the context's tile plans.
  bool is_general;         // Some feature has weights, or takes a maximum.
};

struct PooledParams : LookupParams {
  // Returns the element at which a pooled feature's matrix begins, if the output is not expanded.
  TBE_HOST_DEVICE int64_t CompactOffset(int feature) const {
    return feature_count <= kMaxInlineFeatures ? inline_compact_offsets[feature]
                                               : many_compact_offsets[feature];
  }

  const FeatureShape* shapes;
  const float* weights;
  Output out;
  TilePlan plan;
  PooledShape tiling;
  LongBagScratch scratch;
  bool has_unpooled;  // Some feature has Pooling::kNone.
  const int64_t* many_compact_offsets;
  int64_t inline_compact_offsets[kMaxInlineFeatures] = {};
};

struct SequenceParams : LookupParams {
  void* out;
  int64_t room;  // the size of `out` in elements, or in bytes if the rows stay packed
  FloatType out_type;
  bool dims_are_octets;  // Every feature's dim is a multiple of eight.
  int32_t row_size;      // of an output row, in the unit of `room`; 0 if the features differ
  int32_t rows_per_block;
};

struct DequantizeParams {
  ControlBlock* control;
  PackedRows rows;
  RowShape shape;
  Output out;
  int32_t rows_per_block;
};

struct QuantizeParams {
  const uint8_t* floats;
  int64_t float_stride;  // in bytes
  int64_t rows;
  int32_t dim;
  FloatType type;
  RowFormat format;
  uint8_t* out;
  int32_t stride;
  // The kernel sets this to the number of the first row that does not fit the format. If all fit,
  // it becomes kSomeRowIsTiny (see quantize_rows.h) or else all ones.
  uint64_t* first_refused;
};

// A ScatterPiece is one write of an update. Both the list of pieces and the bytes at `from` are in
// pinned host memory.
struct ScatterPiece {
  static constexpr int kMaxBytes = 512;

  uint8_t* to;
  const uint8_t* from;  // aligned to 4 bytes
  int32_t bytes;
};

// A TicketOffer tells the replays of a graph about a ticket's result. It is in pinned host memory.
struct TicketOffer {
  int64_t bytes;       // The result has this many. It is negative if there is no result.
  uint32_t was_empty;  // A replay sets this when it finds no result.
};

// Occupancy says how many blocks of the pooled kernel a GPU runs at once.
struct Occupancy {
  int multiprocessors;
  int shared_bytes;    // of each multiprocessor
  int pooled_blocks;   // on each multiprocessor
  int general_blocks;  // on each multiprocessor, with PooledShape::is_general
};

// A LaunchTarget says on which stream a kernel is queued, and how.
struct LaunchTarget {
  cudaStream_t stream;
  // If this is set, the kernel may start while the one before it ends. CUDA calls this programmatic
  // dependent launch, and has it from compute capability 9.0.
  bool overlap_launch;
  size_t shared_bytes = 0;  // Each block gets this much dynamic shared memory.
};

cudaError_t LaunchPooled(const PooledParams& call, LaunchTarget target);
cudaError_t LaunchSequence(const SequenceParams& call, LaunchTarget target);
cudaError_t LaunchGatherPacked(const SequenceParams& call, LaunchTarget target);
cudaError_t LaunchDequantize(const DequantizeParams& call, LaunchTarget target);

cudaError_t LaunchQuantize(const QuantizeParams& call, cudaStream_t stream);

// Copies as much of `result` as is offered to `to`, or fills `to` with NaN if nothing is. `scratch`
// is one word of GPU memory.
cudaError_t LaunchDeliver(const uint8_t* result, TicketOffer* offer, int64_t* scratch,
                          const OutputRegion& to, cudaStream_t stream);

// Copies a few whole 32-bit words to the GPU. They travel as kernel arguments, so `from` may be in
// any host memory, and may be reused as soon as this returns.
cudaError_t LaunchWriteWords(void* to, const void* from, int64_t bytes, cudaStream_t stream);
// Makes the writes of an update. The caller must order it against lookups.
cudaError_t LaunchScatter(const ScatterPiece* pieces, int64_t count, cudaStream_t stream);

// These two write at a moment when no captured lookup is under way in the contexts that own the
// given control blocks. The array `controls` is in pinned host memory, and both arrays of features
// are in GPU memory.
cudaError_t LaunchScatterBetweenReplays(const ScatterPiece* pieces, int64_t count,
                                        ControlBlock* const* controls, int control_count,
                                        const Occupancy& occupancy, cudaStream_t stream);
cudaError_t LaunchSwitchFeatures(ControlBlock* control, DeviceFeature* to,
                                 const DeviceFeature* from, int count, cudaStream_t stream);

// CUDA loads a kernel at its first launch, which may synchronize the device. These functions load
// the kernels beforehand, so that no lookup has to.
cudaError_t LoadPooledKernels();
cudaError_t LoadSequenceKernels();
cudaError_t LoadRefreshKernels();
cudaError_t LoadScanKernels();
cudaError_t LoadDeliverKernel();

// `device` must be the current device.
cudaError_t FindOccupancy(int device, Occupancy& occupancy);

// Returns whether LaunchTarget::overlap_launch is safe on the current GPU. That depends on the code
// that runs, not on the card, because a kernel that was compiled for an older GPU does not wait for
// the one before it.
bool KernelsCanOverlap();

// ScanLengths turns lengths into `shape.bags + 1` offsets. A bad length counts as 0, and the sum
// stops at kLengthSumCap. `chunk_sums` is scratch for kMaxScanChunks values.
inline constexpr int kMaxScanChunks = 1024;
cudaError_t ScanLengths(const RequestShape& shape, const IndexSpan& lengths, uint32_t* chunk_sums,
                        uint32_t* offsets, cudaStream_t stream);

}  // namespace tbe::cuda
