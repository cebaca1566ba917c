// This file is the host's interface to the GPU's kernels: their parameters, and the functions that
// launch them. Those functions only queue work on a stream. They neither check their arguments nor
// wait.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "cuda/kernels/control_block.h"
#include "cuda/kernels/row_shape.h"
#include "tbe/internal/lookup/summation.h"
#include "tbe/request.h"

namespace tbe::cuda {

constexpr int64_t DivideUp(int64_t value, int64_t unit) { return (value + unit - 1) / unit; }

// FetchedRows holds the rows that were fetched for one lookup from tables that are not on the GPU.
struct FetchedRows {
  const FetchedPlace* places = nullptr;  // one for each position in `indices`
  const uint8_t* rows = nullptr;
  int32_t count = 0;  // of places; bad offsets can lead to positions past them
};

// LookupParams holds the parameters that the pooled and the sequence kernels have in common.
struct LookupParams {
  const DeviceFeature* features;
  ControlBlock* control;
  FaultReport* report;
  const uint8_t* zero_row;  // An id without a row reads these zero bytes.
  int32_t feature_count;
  int32_t check_blocks;  // This many blocks at the start of the grid check the offsets.
  bool skip_bad_ids;
  bool in_graph;  // The lookup is being captured, and so must pass the gate (graph_gate.cuh).

  RequestShape shape;
  IndexSpan indices;
  IndexSpan offsets;  // the request's, or what ScanLengths made of its lengths
  IndexSpan lengths;

  FeatureCounters* counters;
  OutputRegion region;  // This is filled with NaN after any fault but a bad id.
  FetchedRows fetched = {};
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

// A PooledShape says how a pooled lookup is cut into tiles. pooled_tile.cuh explains the terms.
struct PooledShape {
  int32_t half_window;
  int32_t halves_first;  // This many tiles come first, and have half a window each.
  int32_t wholes;        // This many follow with a whole window. The rest have half a one.
  int32_t tiles;
  int32_t bag_cost;
  int32_t prefetch_blocks;  // This many blocks share the prefetching of the request.
  int32_t slice_blocks;     // This many blocks share a tile, each taking some slices of its rows.
  bool small_request;       // The kernel uses DeviceFeature::small_request_group.
};

struct PooledParams : LookupParams {
  const float* weights;
  Output out;  // Its row_stride is never 0 here.
  LongBagScratch scratch;
  PooledShape tiling;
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

// Occupancy says how many blocks of the pooled kernel a GPU runs at once.
struct Occupancy {
  int multiprocessors;
  int pooled_blocks;    // on each multiprocessor, without weights
  int weighted_blocks;  // on each multiprocessor, with weights
};

// A LaunchTarget says on which stream a kernel is queued, and how.
struct LaunchTarget {
  cudaStream_t stream;
  // If this is set, the kernel may start while the one before it ends. CUDA calls this programmatic
  // dependent launch, and has it from compute capability 9.0.
  bool overlap_launch;
};

cudaError_t LaunchPooled(const PooledParams& call, LaunchTarget target);
cudaError_t LaunchSequence(const SequenceParams& call, LaunchTarget target);
cudaError_t LaunchGatherPacked(const SequenceParams& call, LaunchTarget target);
cudaError_t LaunchDequantize(const DequantizeParams& call, LaunchTarget target);

cudaError_t LaunchQuantize(const QuantizeParams& call, cudaStream_t stream);

// Copies features to the GPU. They travel as kernel arguments, so `from` may be in any host memory,
// and may be reused as soon as this returns.
cudaError_t LaunchWriteFeatures(DeviceFeature* to, const DeviceFeature* from, int count,
                                cudaStream_t stream);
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
