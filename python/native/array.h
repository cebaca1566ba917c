// Reads DLPack capsules. They are only looked at, not consumed: the caller's reference to a capsule
// keeps its memory alive, and the producer's destructor releases it.
#pragma once

#include "python/native/module.h"

// A vector, as one row, or a matrix. The elements of a row are adjacent.
typedef struct {
  const char* name;
  void* data;
  int gpu;  // or kHost
  int64_t rows;
  int64_t columns;
  int64_t row_stride;  // in elements
  int element_bytes;
  tbe_float_type float_type;
} Array;

// Raises "`name` must rule", and returns false.
bool Refuse(PyObject* type, const char* name, const char* rule);

// These return false, with an exception set, for another type, rank or layout.
bool ReadInts(PyObject* capsule, const char* name, int rank, Array* array);  // uint64 as int64
bool ReadFloats(PyObject* capsule, const char* name, int rank, Array* array);
bool ReadBytes(PyObject* capsule, const char* name, Array* array);  // a matrix
bool ReadOutput(PyObject* capsule, Array* array);  // a vector or a matrix, which may be of FP8

static inline tbe_indices ToIndices(const Array* array) {
  return (tbe_indices){array->data, array->rows * array->columns, array->element_bytes == 8};
}

// Refuses an array on a GPU, and one whose columns overflow an int32_t.
bool CheckOnHost(const Array* array);

// The elements from the first to the last, gaps included.
static inline int64_t Extent(const Array* array) {
  return array->rows == 0 ? 0 : (array->rows - 1) * array->row_stride + array->columns;
}
