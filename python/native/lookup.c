// These functions make lookups, and wait for those that were queued or captured.
#include "python/native/request.h"

// It reads its arguments by hand, because PyArg_ParseTuple would take a good part of a small call.
static PyObject* Lookup(PyObject* Py_UNUSED(module), PyObject* const* args, Py_ssize_t count) {
  enum { kEngine, kCapsules, kOut = kCapsules + kInverse, kStream, kGraph, kFlags };
  enum { kPooled, kCapacity, kSkip, kWait, kWantsVersion, kFlagCount };
  enum { kMore = kFlags + kFlagCount, kAll = kMore + 3 };  // The last three are optional.
  if (count != kMore && count != kAll) {
    return PyErr_Format(PyExc_TypeError, "wrong count of arguments");
  }
  int flags[kFlagCount];
  for (int i = 0; i < kFlagCount; ++i) {
    if ((flags[i] = PyObject_IsTrue(args[kFlags + i])) < 0) return NULL;
  }
  tbe_engine* engine;
  Array arrays[kArrays] = {0};
  Array to;
  tbe_request request;
  if (!ToEngine(args[kEngine], &engine) ||
      !ReadRequest(args + kCapsules, count == kAll ? args + kMore : NULL, arrays, &request) ||
      !ReadOutput(args[kOut], &to) || !CheckDevices(arrays, &to, tbe_engine_gpu(engine))) {
    return NULL;
  }
  request.indices_are_capacity = flags[kCapacity];
  int64_t version = 0;
  const tbe_output out = ToOutput(&to);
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
