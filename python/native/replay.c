// Brackets the replay of graphs on several contexts of one set of tables.
#include "python/native/module.h"

typedef struct {
  tbe_context** contexts;  // for PyMem_Free
  Py_ssize_t count;
  tbe_stream stream;
} Replay;

static bool ReadReplay(PyObject* args, Replay* replay) {
  PyObject* capsules;
  unsigned long long stream;
  if (!PyArg_ParseTuple(args, "O!K", &PyTuple_Type, &capsules, &stream)) return false;
  *replay = (Replay){ReadTuple(capsules, sizeof(tbe_context*), ReadContext), PyTuple_Size(capsules),
                     (tbe_stream)(uintptr_t)stream};
  return replay->contexts != NULL;
}

// Ends the first `count`, whatever fails. Returns the latest failure, or else `status`.
static tbe_status End(const Replay* replay, Py_ssize_t count, tbe_status status) {
  for (Py_ssize_t i = 0; i < count; ++i) {
    const tbe_status ended = tbe_end_replay(replay->contexts[i], replay->stream);
    if (ended != TBE_OK) status = ended;
  }
  return status;
}

// Begins all on one version, or none. A swap that falls between two makes it start again.
static tbe_status Begin(const Replay* replay, int64_t* version) {
  Py_ssize_t begun = 0;
  while (begun < replay->count) {
    tbe_context* context = replay->contexts[begun];
    tbe_status status = tbe_begin_replay(context, replay->stream);
    if (status != TBE_OK) return End(replay, begun, status);
    if (begun++ == 0) *version = tbe_context_version(context);
    if (tbe_context_version(context) == *version) continue;
    if ((status = End(replay, begun, TBE_OK)) != TBE_OK) return status;
    begun = 0;
  }
  return TBE_OK;
}

static PyObject* BeginReplay(PyObject* Py_UNUSED(module), PyObject* args) {
  Replay replay;
  if (!ReadReplay(args, &replay)) return NULL;
  int64_t version = 0;
  tbe_status status;
  WITHOUT_GIL(status = Begin(&replay, &version));
  PyMem_Free((void*)replay.contexts);
  return VersionOrRaise(status, version);
}

static PyObject* EndReplay(PyObject* Py_UNUSED(module), PyObject* args) {
  Replay replay;
  if (!ReadReplay(args, &replay)) return NULL;
  tbe_status status;
  WITHOUT_GIL(status = End(&replay, replay.count, TBE_OK));
  PyMem_Free((void*)replay.contexts);
  return NoneOrRaise(status);
}

static PyObject* InGraph(PyObject* Py_UNUSED(module), PyObject* capsule) {
  tbe_context* context;
  return ReadContext(capsule, &context) ? PyBool_FromLong(tbe_context_in_graph(context)) : NULL;
}

PyMethodDef replay_functions[] = {
    {"in_graph", InGraph, METH_O, NULL},
    {"begin_replay", BeginReplay, METH_VARARGS, NULL},
    {"end_replay", EndReplay, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
