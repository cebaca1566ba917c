// These functions make lookups, and wait for those that were queued or captured.
#include "python/native/array.h"
#include "python/native/module.h"

// A lookup has these arrays. One that is absent is all zeros.
enum { kIndices, kOffsets, kLengths, kWeights, kOut, kArrays };

static bool ReadBags(PyObject* offsets, PyObject* lengths, Array* arrays) {
  return (offsets == Py_None || ReadInts(offsets, "offsets", &arrays[kOffsets])) &&
         (lengths == Py_None || ReadInts(lengths, "lengths", &arrays[kLengths]));
}

static bool ReadArrays(PyObject* const* capsules, Array* arrays) {
  if (!ReadInts(capsules[kIndices], "indices", &arrays[kIndices]) ||
      !ReadBags(capsules[kOffsets], capsules[kLengths], arrays) ||
      !ReadFloats(capsules[kOut], "out", 2, &arrays[kOut])) {
    return false;
  }
  if (capsules[kWeights] == Py_None) return true;
  const Array* weights = &arrays[kWeights];
  if (!ReadFloats(capsules[kWeights], "weights", 1, &arrays[kWeights])) return false;
  if (weights->float_type == TBE_FLOAT32 && weights->columns == arrays[kIndices].columns) {
    return true;
  }
  PyErr_Format(PyExc_ValueError, "there are %lld weights, but %lld ids that each need a float32",
               (long long)weights->columns, (long long)arrays[kIndices].columns);
  return false;
}

static bool CheckDevices(const Array* arrays, int engine_gpu) {
  const int gpu = arrays[kIndices].gpu;
  for (int i = 0; i < kArrays; ++i) {
    if (arrays[i].name != NULL && arrays[i].gpu != gpu) {
      PyErr_Format(PyExc_ValueError, "`%s` and `indices` are on different devices", arrays[i].name);
      return false;
    }
  }
  if (gpu == kHost || gpu == engine_gpu) return true;
  PyErr_Format(PyExc_ValueError, "the request is on cuda:%d, but the tables are not", gpu);
  return false;
}

static tbe_request ToRequest(const Array* arrays, bool indices_are_capacity) {
  return (tbe_request){sizeof(tbe_request),          ToIndices(&arrays[kIndices]),
                       ToIndices(&arrays[kOffsets]), ToIndices(&arrays[kLengths]),
                       arrays[kWeights].data,        indices_are_capacity};
}

// It reads its arguments by hand, because PyArg_ParseTuple would take a good part of a small call.
static PyObject* Lookup(PyObject* Py_UNUSED(module), PyObject* const* args, Py_ssize_t count) {
  enum { kEngine, kCapsules, kStream = kCapsules + kArrays, kGraph, kFlags };
  enum { kPooled, kCapacity, kSkip, kWait, kWantsVersion, kFlagCount };
  if (count != kFlags + kFlagCount)
    return PyErr_Format(PyExc_TypeError, "wrong count of arguments");
  int flags[kFlagCount];
  for (int i = 0; i < kFlagCount; ++i) {
    if ((flags[i] = PyObject_IsTrue(args[kFlags + i])) < 0) return NULL;
  }
  tbe_engine* engine;
  Array arrays[kArrays] = {0};
  if (!ToEngine(args[kEngine], &engine) || !ReadArrays(args + kCapsules, arrays) ||
      !CheckDevices(arrays, tbe_engine_gpu(engine))) {
    return NULL;
  }
  int64_t version = 0;
  const Array* to = &arrays[kOut];
  const tbe_request request = ToRequest(arrays, flags[kCapacity]);
  const tbe_output out = {sizeof out, to->data, Extent(to), to->float_type,
                          to->row_stride == to->columns ? 0 : to->row_stride};
  const tbe_lookup_options options = {sizeof options,
                                      .skip_bad_ids = flags[kSkip],
                                      .version = flags[kWantsVersion] ? &version : NULL,
                                      .on_gpu = to->gpu != kHost,
                                      .stream = PyLong_AsVoidPtr(args[kStream]),
                                      .no_wait = !flags[kWait],
                                      .graph = PyLong_AsSize_t(args[kGraph])};
  if (PyErr_Occurred()) return NULL;
  tbe_status status;
  WITHOUT_GIL(status = (flags[kPooled] ? tbe_engine_pooled : tbe_engine_sequence)(engine, &request,
                                                                                  &out, &options));
  return VersionOrRaise(status, version);
}

static PyObject* OutputShape(PyObject* Py_UNUSED(module), PyObject* args) {
  tbe_engine* engine;
  int pooled, indices_are_capacity;
  tbe_request request = {.struct_size = sizeof request};
  if (!PyArg_ParseTuple(args, "O&plllp", ToEngine, &engine, &pooled, &request.indices.size,
                        &request.offsets.size, &request.lengths.size, &indices_are_capacity)) {
    return NULL;
  }
  request.indices_are_capacity = indices_are_capacity;
  tbe_shape shape;
  const tbe_status status =
      (pooled ? tbe_pooled_shape : tbe_sequence_shape)(engine, &request, &shape);
  return status != TBE_OK ? Raise(status) : Py_BuildValue("ll", shape.rows, shape.columns);
}

static PyObject* ShapesByFeature(PyObject* Py_UNUSED(module), PyObject* args) {
  tbe_engine* engine;
  PyObject *offsets, *lengths;
  Array arrays[kArrays] = {0};
  if (!PyArg_ParseTuple(args, "O&lOO", ToEngine, &engine, &arrays[kIndices].columns, &offsets,
                        &lengths) ||
      !ReadBags(offsets, lengths, arrays) ||
      !CheckOnHost(&arrays[offsets != Py_None ? kOffsets : kLengths])) {
    return NULL;
  }
  const int count = tbe_engine_feature_count(engine);
  tbe_shape* shapes = PyMem_Calloc(count, sizeof(tbe_shape));
  if (shapes == NULL) return PyErr_NoMemory();
  const tbe_request request = ToRequest(arrays, true);
  const tbe_status status = tbe_sequence_shapes_by_feature(engine, &request, shapes);
  PyObject* list = status != TBE_OK ? Raise(status) : PyList_New(count);
  for (int f = 0; list != NULL && f < count; ++f) {
    PyObject* shape = Py_BuildValue("ll", shapes[f].rows, shapes[f].columns);
    if (shape == NULL || PyList_SetItem(list, f, shape) < 0) Py_CLEAR(list);
  }
  PyMem_Free(shapes);
  return list;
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
    {"shapes_by_feature", ShapesByFeature, METH_VARARGS, NULL},
    {"wait", Wait, METH_O, NULL},
    {"bad_id_count", BadIdCount, METH_O, NULL},
    {"begin_replay", BeginReplay, METH_VARARGS, NULL},
    {"end_replay", EndReplay, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
