// Contexts and lookups. The caller keeps two threads from using one context at once.
#include "python/native/array.h"
#include "python/native/module.h"

#define CONTEXT "tbe.context"

typedef struct {
  tbe_context* context;
  PyObject* engine_capsule;
  const tbe_engine* engine;
  tbe_buffer* staging;  // on the GPU, for requests that come from the host
  int64_t staging_bytes;
} Context;

enum { kIndices, kOffsets, kLengths, kWeights, kOut, kArrays };

typedef struct {
  Array arrays[kArrays];  // all zeros for one that is absent
  int pooled;
  int indices_are_capacity;
  int wait;
  tbe_stream stream;
} Call;

static void FreeContext(PyObject* capsule) {
  Context* self = PyCapsule_GetPointer(capsule, CONTEXT);
  SHORT_CALL(self->engine, tbe_context_free(self->context));
  SHORT_CALL(self->engine, tbe_buffer_free(self->staging));
  Py_DECREF(self->engine_capsule);
  PyMem_Free(self);
}

bool ReadContext(PyObject* capsule, void* context) {
  const Context* self = PyCapsule_GetPointer(capsule, CONTEXT);
  if (self != NULL) *(tbe_context**)context = self->context;
  return self != NULL;
}

static PyObject* NewContext(PyObject* Py_UNUSED(module), PyObject* args) {
  PyObject* capsule;
  long long max_ids, max_bags;
  int skip_bad_ids;
  if (!PyArg_ParseTuple(args, "OLLp", &capsule, &max_ids, &max_bags, &skip_bad_ids)) return NULL;
  const tbe_engine* engine = PyCapsule_GetPointer(capsule, ENGINE);
  if (engine == NULL) return NULL;
  Context* self = PyMem_Calloc(1, sizeof(Context));
  if (self == NULL) return PyErr_NoMemory();
  const tbe_context_options options = {sizeof options, max_ids, max_bags, skip_bad_ids};
  tbe_status status;
  SHORT_CALL(engine, status = tbe_context_create(engine, &options, &self->context));
  if (status != TBE_OK) {
    PyMem_Free(self);
    return Raise(status);
  }
  self->engine = engine;
  self->engine_capsule = Py_NewRef(capsule);
  return PyCapsule_New(self, CONTEXT, FreeContext);
}

static tbe_status Run(const Context* self, const Call* call) {
  const Array* arrays = call->arrays;
  const tbe_request request = {sizeof request,
                               ToIndices(&arrays[kIndices]),
                               ToIndices(&arrays[kOffsets]),
                               ToIndices(&arrays[kLengths]),
                               arrays[kWeights].data,
                               call->indices_are_capacity};
  const Array* to = &arrays[kOut];
  const tbe_output out = {sizeof out, to->data, Extent(to), to->float_type,
                          to->row_stride == to->columns ? 0 : to->row_stride};
  const tbe_status status =
      (call->pooled ? tbe_pooled : tbe_sequence)(self->context, &request, &out, call->stream);
  return status == TBE_OK && call->wait ? tbe_wait(self->context) : status;
}

static int64_t Bytes(const Array* array) { return Extent(array) * array->element_bytes; }
static int64_t StagedBytes(const Array* array) { return (Bytes(array) + 255) & -256; }

static tbe_status ReserveStaging(Context* self, int64_t bytes) {
  if (self->staging != NULL && bytes <= self->staging_bytes) return TBE_OK;
  tbe_buffer_free(self->staging);
  self->staging_bytes = bytes + bytes / 4;  // so that slowly growing requests seldom allocate
  return tbe_engine_allocate(self->engine, self->staging_bytes, &self->staging);
}

// `array` is in host memory and has no gaps. The bits are those of the library's NaN.
static void FillWithNan(const Array* array) {
  for (int64_t i = 0; i < Extent(array); ++i) {
    if (array->element_bytes == 4) {
      ((uint32_t*)array->data)[i] = 0x7FFFFFFF;
    } else {
      ((uint16_t*)array->data)[i] = 0x7FFF;
    }
  }
}

// Copies the request to the GPU, and the output back.
static tbe_status RunFromHost(Context* self, const Call* call) {
  int64_t bytes = 0;
  for (int i = 0; i < kArrays; ++i) bytes += StagedBytes(&call->arrays[i]);
  tbe_status status = ReserveStaging(self, bytes);
  Call staged = *call;
  staged.wait = true;
  char* next = tbe_buffer_data(self->staging);
  // The rows that such a lookup does not write must not come back with an earlier result.
  const bool writes_part = call->indices_are_capacity && !call->pooled;
  for (int i = 0; i < kArrays && status == TBE_OK; ++i) {
    const Array* array = &call->arrays[i];
    if (Bytes(array) == 0) continue;
    staged.arrays[i].data = next;
    if (i != kOut || writes_part) {
      status = tbe_engine_copy(self->engine, next, array->data, Bytes(array));
    }
    next += StagedBytes(array);
  }
  if (status == TBE_OK) status = Run(self, &staged);
  const Array* out = &call->arrays[kOut];
  // Bad offsets give NaN. They are not copied from the staging memory, because that still has an
  // earlier result if the request was refused before it reached the GPU.
  if (status == TBE_INVALID_ARGUMENT) FillWithNan(out);
  if (status != TBE_OK && status != TBE_OUT_OF_RANGE) return status;  // a bad id leaves it whole
  const tbe_status copied =
      tbe_engine_copy(self->engine, out->data, staged.arrays[kOut].data, Bytes(out));
  return copied != TBE_OK ? copied : status;
}

static bool ReadArrays(PyObject* const* capsules, Array* arrays) {
  if (!ReadInts(capsules[kIndices], "indices", &arrays[kIndices]) ||
      (capsules[kOffsets] != Py_None &&
       !ReadInts(capsules[kOffsets], "offsets", &arrays[kOffsets])) ||
      (capsules[kLengths] != Py_None &&
       !ReadInts(capsules[kLengths], "lengths", &arrays[kLengths])) ||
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
  if (gpu == engine_gpu) return true;
  if (gpu != kHost) {
    PyErr_Format(PyExc_ValueError, "the request is on cuda:%d, but the tables are not", gpu);
    return false;
  }
  return arrays[kOut].row_stride == arrays[kOut].columns ||
         Refuse(PyExc_ValueError, "out", "have no gaps when it is copied from a GPU");
}

static bool Overlap(const Array* a, const Array* b) {
  const uintptr_t from_a = (uintptr_t)a->data, from_b = (uintptr_t)b->data;
  return Bytes(a) != 0 && Bytes(b) != 0 && from_a < from_b + Bytes(b) && from_b < from_a + Bytes(a);
}

// The library refuses these too, but it sees only the copies of host arrays that go through a GPU.
static bool CheckPlaces(const Call* call) {
  const Array* out = &call->arrays[kOut];
  for (const Array* array = call->arrays; array <= out; ++array) {
    if (Bytes(array) != 0 && (uintptr_t)array->data % array->element_bytes != 0) {
      return Refuse(PyExc_ValueError, array->name, "be aligned to its elements");
    }
    if (array != out && Overlap(array, out)) {
      return Refuse(PyExc_ValueError, array->name, "not overlap `out`");
    }
  }
  return call->pooled || out->row_stride == out->columns ||
         Refuse(PyExc_ValueError, "out", "have no gaps in a sequence lookup");
}

// It reads its arguments by hand, because PyArg_ParseTuple would take a good part of a small call.
static PyObject* Lookup(PyObject* Py_UNUSED(module), PyObject* const* args, Py_ssize_t count) {
  enum { kContext, kCapsules, kPooled = kCapsules + kArrays, kCapacity, kStream, kWait, kCount };
  if (count != kCount) return PyErr_Format(PyExc_TypeError, "lookup takes %d arguments", kCount);
  Call call = {0};
  if ((call.pooled = PyObject_IsTrue(args[kPooled])) < 0 ||
      (call.indices_are_capacity = PyObject_IsTrue(args[kCapacity])) < 0 ||
      (call.wait = PyObject_IsTrue(args[kWait])) < 0 ||
      ((call.stream = PyLong_AsVoidPtr(args[kStream])) == NULL && PyErr_Occurred())) {
    return NULL;
  }
  Context* self = PyCapsule_GetPointer(args[kContext], CONTEXT);
  if (self == NULL || !ReadArrays(args + kCapsules, call.arrays)) return NULL;
  const int gpu = tbe_engine_gpu(self->engine);
  if (!CheckDevices(call.arrays, gpu) || !CheckPlaces(&call)) return NULL;
  tbe_status status;
  WITHOUT_GIL(status = call.arrays[kOut].gpu == gpu ? Run(self, &call) : RunFromHost(self, &call));
  return NoneOrRaise(status);
}

static PyObject* Wait(PyObject* Py_UNUSED(module), PyObject* context) {
  const Context* self = PyCapsule_GetPointer(context, CONTEXT);
  if (self == NULL) return NULL;
  tbe_status status;
  WITHOUT_GIL(status = tbe_wait(self->context));
  return NoneOrRaise(status);
}

static PyObject* VersionSeen(PyObject* Py_UNUSED(module), PyObject* context) {
  const Context* self = PyCapsule_GetPointer(context, CONTEXT);
  return self != NULL ? PyLong_FromLongLong(tbe_context_version(self->context)) : NULL;
}

static PyObject* BadIdCount(PyObject* Py_UNUSED(module), PyObject* context) {
  const Context* self = PyCapsule_GetPointer(context, CONTEXT);
  return self != NULL ? PyLong_FromLongLong(tbe_context_bad_id_count(self->context)) : NULL;
}

PyMethodDef lookup_functions[] = {
    {"new_context", NewContext, METH_VARARGS, NULL},
    {"lookup", (PyCFunction)(void (*)(void))Lookup, METH_FASTCALL, NULL},
    {"wait", Wait, METH_O, NULL},
    {"version_seen", VersionSeen, METH_O, NULL},
    {"bad_id_count", BadIdCount, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
