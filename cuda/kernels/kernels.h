// The kernels, as the host sees them. Each function queues its work on `stream` and does no more.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "cuda/kernels/control_block.h"
#include "cuda/kernels/row_shape.h"
#include "tbe/internal/lookup/summation.h"
#include "tbe/request.h"

namespace tbe::cuda {

// The rows of the features whose tables are not on the GPU.
struct FetchedRows {
  const FetchedPlace* places = nullptr;  // by position
  const uint8_t* rows = nullptr;
  int32_t count = 0;  // of places. Bad offsets can lead past them
};

// What every lookup kernel takes.
struct LookupParams {
  const DeviceFeature* features;
  ControlBlock* control;
  FaultReport* report;
  const uint8_t* zero_row;  // what an id without a row reads: zero bytes are zeros in every format
  int32_t feature_count;
  int32_t check_blocks;
  bool skip_bad_ids;
  bool in_graph;  // the lookup is being captured, and so must pass the gate (graph_gate.cuh)

  RequestShape shape;
  IndexSpan indices;
  IndexSpan offsets;  // the request's, or what ScanLengths made of its lengths
  IndexSpan lengths;

  FeatureCounters* counters;
  OutputRegion region;
  FetchedRows fetched = {};
};

// Where the blocks that share a bag of several segments meet. Such a bag's segments have
// consecutive slots, from FirstSlot of its first position. As it is longer than one segment, it
// ends before the slots of the next such bag begin.
struct LongBagScratch {
  TBE_HOST_DEVICE static constexpr int64_t FirstSlot(int64_t position) {
    return position / kSegmentLength * 2;
  }

  float* sums;         // [slot][sums_per_slot]
  uint32_t* arrivals;  // [slot][slices_per_slot], all zero between lookups
  int32_t sums_per_slot;
  int32_t slices_per_slot;
};

// See pooled_tile.cuh.
struct PooledShape {
  int32_t half_window;
  int32_t halves_first;  // tiles of half a window, before those of a whole one
  int32_t wholes;        // the tiles after these have half a window again
  int32_t tiles;
  int32_t bag_cost;
  int32_t prefetch_blocks;  // that ask for all the ids between them
  int32_t slice_blocks;     // that share a tile, each taking some slices of its rows
  bool small_request;
};

struct PooledParams : LookupParams {
  const float* weights;
  Output out;  // its row_stride is not 0
  LongBagScratch scratch;
  PooledShape tiling;
};

struct SequenceParams : LookupParams {
  void* out;
  int64_t room;  // in elements, or in bytes where the rows stay packed
  FloatType out_type;
  bool dims_are_octets;  // all are multiples of eight
  int32_t row_size;      // in the unit of `room`, or 0 if the features differ in it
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
  uint64_t* first_refused;  // becomes that row's number, or all ones
};

// A few bytes of an update. The list and the bytes are in pinned memory.
struct ScatterPiece {
  static constexpr int kMaxBytes = 512;

  uint8_t* to;
  const uint8_t* from;  // aligned to 4 bytes
  int32_t bytes;
};

// What a GPU runs at once.
struct Occupancy {
  int multiprocessors;
  int pooled_blocks;  // on each of them
  int weighted_blocks;
};

struct LaunchTarget {
  cudaStream_t stream;
  bool overlap_launch;  // programmatic dependent launch, from compute capability 9.0
};

cudaError_t LaunchPooled(const PooledParams& call, LaunchTarget queue);
cudaError_t LaunchSequence(const SequenceParams& call, LaunchTarget queue);
cudaError_t LaunchGatherPacked(const SequenceParams& call, LaunchTarget queue);
cudaError_t LaunchDequantize(const DequantizeParams& call, LaunchTarget queue);

cudaError_t LaunchQuantize(const QuantizeParams& call, cudaStream_t stream);

// `from` is in any host memory, and is free again on return: it travels as kernel arguments.
cudaError_t LaunchWriteFeatures(DeviceFeature* to, const DeviceFeature* from, int count,
                                cudaStream_t stream);
cudaError_t LaunchScatter(const ScatterPiece* pieces, int64_t count, cudaStream_t stream);

// These two write while no captured lookup of the contexts with these controls is under way.
// `controls` is in pinned memory, and the features are in the GPU's.
cudaError_t LaunchScatterBetweenReplays(const ScatterPiece* pieces, int64_t count,
                                        ControlBlock* const* controls, int control_count,
                                        const Occupancy& occupancy, cudaStream_t stream);
cudaError_t LaunchSwitchFeatures(ControlBlock* control, DeviceFeature* to,
                                 const DeviceFeature* from, int count, cudaStream_t stream);

// CUDA loads a kernel at its first use, which may synchronize. These do it beforehand.
cudaError_t LoadPooledKernels();
cudaError_t LoadSequenceKernels();
cudaError_t LoadRefreshKernels();
cudaError_t LoadScanKernels();

cudaError_t FindOccupancy(int device, Occupancy& occupancy);  // `device` is the current one

// Whether LaunchTarget::overlap_launch is safe on the current GPU. The code that runs decides, not
// the card: what was compiled for an older one does not wait for the kernel before it.
bool KernelsCanOverlap();

// Writes `shape.bags + 1` offsets. A bad length counts as 0, and the sum stops at kLengthSumCap.
// `chunk_sums` is scratch for kMaxScanChunks values.
inline constexpr int kMaxScanChunks = 1024;
cudaError_t ScanLengths(const RequestShape& shape, const IndexSpan& lengths, uint32_t* chunk_sums,
                        uint32_t* offsets, cudaStream_t stream);

}  // namespace tbe::cuda
