// These functions make lookups, and wait for those that were queued or captured.
#include "python/native/array.h"
#include "python/native/module.h"

// A request has these arrays, which are all on one device. One that is absent is all zeros.
enum { kIndices, kOffsets, kLengths, kWeights, kInverse, kArrays };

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

// This is a converter for PyArg_ParseTuple.
static int ToBatchSizes(PyObject* capsule, tbe_request* request) {
  if (capsule == Py_None) return true;
  Array sizes;
  if (!ReadInts(capsule, "batch_sizes", 1, &sizes) || !CheckOnHost(&sizes)) return false;
  request->batch_sizes = ToIndices(&sizes);
  // The library would take an empty array for none.
  return sizes.columns != 0 ||
         Refuse(PyExc_ValueError, sizes.name, "have a value for each feature");
}

// The library takes inverse indices with null data for none, but an array of no samples may have
// null data. This stands in for data that is never read.
static const int64_t kUnread = 0;

static bool CheckDevices(const Array* arrays, const Array* out, int engine_gpu) {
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

// It reads its arguments by hand, because PyArg_ParseTuple would take a good part of a small call.
static PyObject* Lookup(PyObject* Py_UNUSED(module), PyObject* const* args, Py_ssize_t count) {
  enum { kEngine, kCapsules, kOut = kCapsules + kInverse, kStream, kGraph, kFlags };
  enum { kPooled, kCapacity, kSkip, kWait, kWantsVersion, kFlagCount };
  enum {
    kBatchSizes = kFlags + kFlagCount,
    kInverseCapsule,
    kExpand,
    kAll
  };  // These are optional.
  if (count != kBatchSizes && count != kAll) {
    return PyErr_Format(PyExc_TypeError, "wrong count of arguments");
  }
  int flags[kFlagCount];
  for (int i = 0; i < kFlagCount; ++i) {
    if ((flags[i] = PyObject_IsTrue(args[kFlags + i])) < 0) return NULL;
  }
  tbe_engine* engine;
  Array arrays[kArrays] = {0};
  Array to;
  PyObject* const* capsules = args + kCapsules;
  if (!ToEngine(args[kEngine], &engine) ||
      !ReadInts(capsules[kIndices], "indices", 1, &arrays[kIndices]) ||
      !ReadIntsIfAny(capsules[kOffsets], "offsets", 1, &arrays[kOffsets]) ||
      !ReadIntsIfAny(capsules[kLengths], "lengths", 1, &arrays[kLengths]) ||
      !ReadOutput(args[kOut], &to) || !ReadWeights(capsules[kWeights], arrays)) {
    return NULL;
  }
  tbe_request request = {sizeof request,
                         .indices = ToIndices(&arrays[kIndices]),
                         .offsets = ToIndices(&arrays[kOffsets]),
                         .lengths = ToIndices(&arrays[kLengths]),
                         .weights = arrays[kWeights].data,
                         .indices_are_capacity = flags[kCapacity]};
  if (count == kAll) {
    if (!ToBatchSizes(args[kBatchSizes], &request) ||
        !ReadIntsIfAny(args[kInverseCapsule], "inverse_indices", 2, &arrays[kInverse]) ||
        (request.no_expand = PyObject_Not(args[kExpand])) < 0) {
      return NULL;
    }
    request.inverse_indices = ToIndices(&arrays[kInverse]);
    if (arrays[kInverse].name != NULL && request.inverse_indices.size == 0) {
      request.inverse_indices.data = &kUnread;
    }
  }
  if (!CheckDevices(arrays, &to, tbe_engine_gpu(engine))) return NULL;
  int64_t version = 0;
  const tbe_output out = {sizeof out, to.data, Extent(&to), to.float_type,
                          to.row_stride == to.columns ? 0 : to.row_stride};
  const tbe_lookup_options options = {sizeof options,
                                      .skip_bad_ids = flags[kSkip],
                                      .version = flags[kWantsVersion] ? &version : NULL,
                                      .on_gpu = to.gpu != kHost,
                                      .stream = PyLong_AsVoidPtr(args[kStream]),
                                      .no_wait = !flags[kWait],
                                      .graph = PyLong_AsSize_t(args[kGraph]),
                                      .request_on_host = to.gpu != arrays[kIndices].gpu};
  if (PyErr_Occurred()) return NULL;
  tbe_status status;
  WITHOUT_GIL(status = (flags[kPooled] ? tbe_engine_pooled : tbe_engine_sequence)(engine, &request,
                                                                                  &out, &options));
  return VersionOrRaise(status, version);
}

// Reads the arguments of output_shape and output_parts, which describe a request by its sizes.
// `bags` has the offsets or lengths, if the answer depends on them.
static bool ReadSizes(PyObject* args, tbe_engine** engine, int* pooled, tbe_request* request) {
  int indices_are_capacity;
  long inverse_size = -1;
  PyObject* bags = Py_None;
  *request = (tbe_request){.struct_size = sizeof *request};
  if (!PyArg_ParseTuple(args, "O&plllp|O&lO", ToEngine, engine, pooled, &request->indices.size,
                        &request->offsets.size, &request->lengths.size, &indices_are_capacity,
                        ToBatchSizes, request, &inverse_size, &bags)) {
    return false;
  }
  request->indices_are_capacity = indices_are_capacity;
  if (inverse_size >= 0) request->inverse_indices = (tbe_indices){&kUnread, inverse_size, true};
  if (bags == Py_None) return true;
  const bool has_offsets = request->offsets.size != 0;
  Array array;
  if (!ReadInts(bags, has_offsets ? "offsets" : "lengths", 1, &array) || !CheckOnHost(&array)) {
    return false;
  }
  *(has_offsets ? &request->offsets : &request->lengths) = ToIndices(&array);
  return true;
}

static PyObject* OutputShape(PyObject* Py_UNUSED(module), PyObject* args) {
  tbe_engine* engine;
  int pooled;
  tbe_request request;
  if (!ReadSizes(args, &engine, &pooled, &request)) return NULL;
  tbe_shape shape;
  const tbe_status status =
      (pooled ? tbe_pooled_shape : tbe_sequence_shape)(engine, &request, &shape);
  return status != TBE_OK ? Raise(status) : Py_BuildValue("ll", shape.rows, shape.columns);
}

// Gives the matrices of a sequence in the form of parts. `shapes` is scratch memory.
static tbe_status SequenceParts(const tbe_engine* engine, const tbe_request* request,
                                tbe_shape* shapes, tbe_part* parts) {
  const tbe_status status = tbe_sequence_shapes_by_feature(engine, request, shapes);
  int64_t offset = 0;
  for (int f = 0; f < tbe_engine_feature_count(engine); ++f) {
    parts[f] = (tbe_part){offset, shapes[f].rows, shapes[f].columns};
    offset += shapes[f].rows * shapes[f].columns;
  }
  return status;
}

static PyObject* OutputParts(PyObject* Py_UNUSED(module), PyObject* args) {
  tbe_engine* engine;
  int pooled;
  tbe_request request;
  if (!ReadSizes(args, &engine, &pooled, &request)) return NULL;
  request.no_expand = true;
  const int count = tbe_engine_feature_count(engine);
  tbe_part* parts = PyMem_Calloc(count, sizeof(tbe_part) + sizeof(tbe_shape));
  if (parts == NULL) return PyErr_NoMemory();
  const tbe_status status =
      pooled ? tbe_pooled_parts_by_feature(engine, &request, parts)
             : SequenceParts(engine, &request, (tbe_shape*)(parts + count), parts);
  PyObject* list = status != TBE_OK ? Raise(status) : PyList_New(count);
  int64_t size = 0;
  for (int f = 0; list != NULL && f < count; ++f) {
    size += parts[f].rows * parts[f].columns;
    PyObject* part = Py_BuildValue("lll", parts[f].offset, parts[f].rows, parts[f].columns);
    if (part == NULL || PyList_SetItem(list, f, part) < 0) Py_CLEAR(list);
  }
  PyMem_Free(parts);
  return Py_BuildValue("lN", size, list);
}

static PyObject* Wait(PyObject* Py_UNUSED(module), PyObject* capsule) {
  tbe_engine* engine;
  if (!ToEngine(capsule, &engine)) return NULL;
  tbe_status status;
  WITHOUT_GIL(status = tbe_engine_wait(engine));
  return NoneOrRaise(status);
}

static PyObject* BadIdCount(PyObject* Py_UNUSED(module), PyObject* capsule) {
  tbe_engine* engine;
  return ToEngine(capsule, &engine) ? PyLong_FromLongLong(tbe_engine_bad_id_count(engine)) : NULL;
}

static PyObject* BeginReplay(PyObject* Py_UNUSED(module), PyObject* args) {
  tbe_engine* engine;
  unsigned long graph, stream;
  if (!PyArg_ParseTuple(args, "O&kk", ToEngine, &engine, &graph, &stream)) return NULL;
  tbe_replay* replay;
  tbe_status status;
  WITHOUT_GIL(status = tbe_engine_begin_replay(engine, graph, (tbe_stream)stream, &replay));
  const long version = tbe_replay_version(replay);
  return Py_BuildValue("Nl", ReplayOrRaise(status, replay), version);
}

static PyObject* EndReplay(PyObject* Py_UNUSED(module), PyObject* capsule) {
  tbe_replay* replay;
  if (!ToReplay(capsule, &replay)) return NULL;
  tbe_status status;
  WITHOUT_GIL(status = tbe_replay_end(replay));
  return NoneOrRaise(status);
}

PyMethodDef lookup_functions[] = {
    {"lookup", (PyCFunction)(void (*)(void))Lookup, METH_FASTCALL, NULL},
    {"output_shape", OutputShape, METH_VARARGS, NULL},
    {"output_parts", OutputParts, METH_VARARGS, NULL},
    {"wait", Wait, METH_O, NULL},
    {"bad_id_count", BadIdCount, METH_O, NULL},
    {"begin_replay", BeginReplay, METH_VARARGS, NULL},
    {"end_replay", EndReplay, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
