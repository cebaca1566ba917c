// This file reads the arrays of a request, for a lookup or a prefetch.
#pragma once

#include "python/native/array.h"

// A request has these arrays, which are all on one device. One that is absent is all zeros.
enum { kIndices, kOffsets, kLengths, kWeights, kInverse, kArrays };

// The library takes inverse indices with null data for none, but an array of no samples may have
// null data. This stands in for data that is never read.
extern const int64_t kUnread;

// This is a converter for PyArg_ParseTuple.
int ToBatchSizes(PyObject* capsule, tbe_request* request);

// Fills in `arrays`, which start as zeros, and all of `request` but `indices_are_capacity`.
// `capsules` has the indices, the offsets, the lengths and the weights. `more` is NULL, or has the
// batch sizes, the inverse indices and `expand`. It returns false with an exception set.
bool ReadRequest(PyObject* const* capsules, PyObject* const* more, Array* arrays,
                 tbe_request* request);

// Refuses arrays that are on different devices, and an output on another GPU than the engine's.
bool CheckDevices(const Array* arrays, const Array* out, int engine_gpu);

static inline tbe_output ToOutput(const Array* to) {
  return (tbe_output){sizeof(tbe_output), to->data, Extent(to), to->float_type,
                      to->row_stride == to->columns ? 0 : to->row_stride};
}
