#include "python/native/request.h"

const int64_t kUnread = 0;

static bool ReadIntsIfAny(PyObject* capsule, const char* name, int rank, Array* array) {
  return capsule == Py_None || ReadInts(capsule, name, rank, array);
}

static bool ReadWeights(PyObject* capsule, Array* arrays) {
  if (capsule == Py_None) return true;
  const Array* weights = &arrays[kWeights];
  if (!ReadFloats(capsule, "weights", 1, &arrays[kWeights])) return false;
  if (weights->float_type == TBE_FLOAT32 && weights->columns == arrays[kIndices].columns) {
    return true;
  }
  PyErr_Format(PyExc_ValueError, "there are %lld weights, but %lld ids that each need a float32",
               (long long)weights->columns, (long long)arrays[kIndices].columns);
  return false;
}

int ToBatchSizes(PyObject* capsule, tbe_request* request) {
  if (capsule == Py_None) return true;
  Array sizes;
  if (!ReadInts(capsule, "batch_sizes", 1, &sizes) || !CheckOnHost(&sizes)) return false;
  request->batch_sizes = ToIndices(&sizes);
  // The library would take an empty array for none.
  return sizes.columns != 0 ||
         Refuse(PyExc_ValueError, sizes.name, "have a value for each feature");
}

bool ReadRequest(PyObject* const* capsules, PyObject* const* more, Array* arrays,
                 tbe_request* request) {
  if (!ReadInts(capsules[kIndices], "indices", 1, &arrays[kIndices]) ||
      !ReadIntsIfAny(capsules[kOffsets], "offsets", 1, &arrays[kOffsets]) ||
      !ReadIntsIfAny(capsules[kLengths], "lengths", 1, &arrays[kLengths]) ||
      !ReadWeights(capsules[kWeights], arrays)) {
    return false;
  }
  *request =
      (tbe_request){sizeof *request, .indices = ToIndices(&arrays[kIndices]),
                    .offsets = ToIndices(&arrays[kOffsets]),
                    .lengths = ToIndices(&arrays[kLengths]), .weights = arrays[kWeights].data};
  if (more == NULL) return true;
  enum { kBatchSizes, kInverseCapsule, kExpand };
  if (!ToBatchSizes(more[kBatchSizes], request) ||
      !ReadIntsIfAny(more[kInverseCapsule], "inverse_indices", 2, &arrays[kInverse]) ||
      (request->no_expand = PyObject_Not(more[kExpand])) < 0) {
    return false;
  }
  request->inverse_indices = ToIndices(&arrays[kInverse]);
  if (arrays[kInverse].name != NULL && request->inverse_indices.size == 0) {
    request->inverse_indices.data = &kUnread;
  }
  return true;
}

bool CheckDevices(const Array* arrays, const Array* out, int engine_gpu) {
  const int gpu = arrays[kIndices].gpu;
  const char* stray = gpu != kHost && out->gpu != gpu ? out->name : NULL;
  for (int i = 0; i < kArrays; ++i) {
    if (arrays[i].name != NULL && arrays[i].gpu != gpu) stray = arrays[i].name;
  }
  if (stray != NULL) {
    PyErr_Format(PyExc_ValueError, "`%s` and `indices` are on different devices", stray);
    return false;
  }
  if (out->gpu == kHost || out->gpu == engine_gpu) return true;
  PyErr_Format(PyExc_ValueError, "the %s is on cuda:%d, but the tables are not",
               gpu == kHost ? "output" : "request", out->gpu);
  return false;
}
