// These functions swap, stage, update, save and publish the tables that an engine serves.
#include "python/native/array.h"
#include "python/native/feature.h"
#include "python/native/module.h"

static PyObject* Version(PyObject* Py_UNUSED(module), PyObject* capsule) {
  tbe_engine* engine;
  if (!ToEngine(capsule, &engine)) return NULL;
  int64_t version;
  WITHOUT_GIL(version = tbe_engine_version(engine));
  return PyLong_FromLongLong(version);
}

typedef struct {
  PyObject* open;
  PyObject* opened;  // This is the model's capsule, which must outlive the swap.
} Opening;

// The library calls this on the thread of the swap, so an exception stays set for Swap to raise.
static tbe_status Open(void* user, const tbe_model** model) {
  Opening* opening = user;
  const PyGILState_STATE gil = PyGILState_Ensure();
  opening->opened = PyObject_CallNoArgs(opening->open);
  *model = opening->opened != NULL ? PyCapsule_GetPointer(opening->opened, MODEL) : NULL;
  PyGILState_Release(gil);
  return *model != NULL ? TBE_OK : TBE_CANCELLED;
}

// Reads the arguments that Swap and Stage share. The caller frees `options->tables`.
static bool ReadSwap(PyObject* args, tbe_engine** engine, Opening* opening,
                     tbe_swap_options* options) {
  PyObject* tables;
  if (!PyArg_ParseTuple(args, "O&OO", ToEngine, engine, &opening->open, &tables)) return false;
  if (tables == Py_None) return true;
  options->tables = ReadTuple(tables, sizeof(char*), ReadString);
  if (options->tables == NULL) return false;
  options->table_count = PyTuple_Size(tables);
  return true;
}

static PyObject* Swap(PyObject* Py_UNUSED(module), PyObject* args) {
  tbe_engine* engine;
  Opening opening = {0};
  tbe_swap_options options = {.struct_size = sizeof options};
  if (!ReadSwap(args, &engine, &opening, &options)) return NULL;
  int64_t version = 0;
  tbe_status status;
  WITHOUT_GIL(status =
                  tbe_engine_swap_from_with_options(engine, Open, &opening, &options, &version));
  PyObject* result = PyErr_Occurred() ? NULL : VersionOrRaise(status, version);
  Py_XDECREF(opening.opened);
  PyMem_Free((void*)options.tables);
  return result;
}

static PyObject* Stage(PyObject* Py_UNUSED(module), PyObject* args) {
  tbe_engine *engine, *staged;
  Opening opening = {0};
  tbe_swap_options options = {.struct_size = sizeof options};
  if (!ReadSwap(args, &engine, &opening, &options)) return NULL;
  tbe_status status;
  WITHOUT_GIL(status = tbe_engine_stage_from(engine, Open, &opening, &options, &staged));
  PyObject* result = PyErr_Occurred() ? NULL : EngineOrRaise(status, staged);
  Py_XDECREF(opening.opened);
  PyMem_Free((void*)options.tables);
  return result;
}

static PyObject* Commit(PyObject* Py_UNUSED(module), PyObject* args) {
  tbe_engine* staged;
  int keep_previous, force;
  if (!PyArg_ParseTuple(args, "O&pp", ToEngine, &staged, &keep_previous, &force)) return NULL;
  const tbe_commit_options options = {sizeof options, keep_previous, force};
  int64_t version = 0;
  tbe_status status;
  WITHOUT_GIL(status = tbe_staged_commit(staged, &options, &version));
  return VersionOrRaise(status, version);
}

static PyObject* Discard(PyObject* Py_UNUSED(module), PyObject* capsule) {
  tbe_engine* staged;
  if (!ToEngine(capsule, &staged)) return NULL;
  tbe_status status;
  WITHOUT_GIL(status = tbe_staged_discard(staged));
  return NoneOrRaise(status);
}

static PyObject* Rollback(PyObject* Py_UNUSED(module), PyObject* args) {
  tbe_engine* engine;
  int force;
  if (!PyArg_ParseTuple(args, "O&p", ToEngine, &engine, &force)) return NULL;
  const tbe_rollback_options options = {sizeof options, force};
  int64_t version = 0;
  tbe_status status;
  WITHOUT_GIL(status = tbe_engine_rollback(engine, &options, &version));
  return VersionOrRaise(status, version);
}

static PyObject* DropPrevious(PyObject* Py_UNUSED(module), PyObject* capsule) {
  tbe_engine* engine;
  if (!ToEngine(capsule, &engine)) return NULL;
  tbe_status status;
  WITHOUT_GIL(status = tbe_engine_drop_previous(engine));
  return NoneOrRaise(status);
}

static bool ReadFloatRows(PyObject* capsule, Array* rows, tbe_row_change* change) {
  if (!ReadFloats(capsule, "floats", 2, rows) || !CheckOnHost(rows)) return false;
  change->dim = (int32_t)rows->columns;
  change->type = rows->float_type;
  change->row_stride = rows->row_stride;
  return true;
}

// The change has its dim and format already.
static bool ReadPackedRows(PyObject* capsule, Array* rows, const tbe_row_change* change) {
  if (!ReadBytes(capsule, "data", rows) || !CheckOnHost(rows)) return false;
  const int needed = tbe_row_bytes(change->format, change->dim);
  if (rows->columns == needed) {
    return rows->row_stride == needed || Refuse(PyExc_ValueError, "data", "have no gaps");
  }
  PyErr_Format(PyExc_ValueError,
               "the rows of table '%s' have %d bytes, not %lld. If these are not %s, give their "
               "`format`",
               change->table, needed, (long long)rows->columns, tbe_format_name(change->format));
  return false;
}

static bool ReadChange(PyObject* fields, void* element) {
  tbe_row_change* change = element;
  PyObject *ids_capsule, *rows_capsule;
  Array ids, rows;
  if (!PyArg_ParseTuple(fields, "siOOiii", &change->table, &change->kind, &ids_capsule,
                        &rows_capsule, &change->method, &change->dim, &change->format) ||
      !ReadInts(ids_capsule, "ids", 1, &ids) || !CheckOnHost(&ids)) {
    return false;
  }
  change->struct_size = sizeof *change;
  change->ids = ToIndices(&ids);
  if (change->kind == TBE_ERASE) return true;
  if (change->kind == TBE_WRITE_FLOATS ? !ReadFloatRows(rows_capsule, &rows, change)
                                       : !ReadPackedRows(rows_capsule, &rows, change)) {
    return false;
  }
  change->rows = rows.data;
  if (rows.rows == ids.columns) return true;
  PyErr_Format(PyExc_ValueError, "there are %lld rows for %lld ids of table '%s'",
               (long long)rows.rows, (long long)ids.columns, change->table);
  return false;
}

static PyObject* Update(PyObject* Py_UNUSED(module), PyObject* args) {
  tbe_engine* engine;
  PyObject* batch;
  int is_older = false;
  if (!PyArg_ParseTuple(args, "O&O|p", ToEngine, &engine, &batch, &is_older)) return NULL;
  tbe_row_change* changes = ReadTuple(batch, sizeof(tbe_row_change), ReadChange);
  if (changes == NULL) return NULL;
  const int64_t count = PyTuple_Size(batch);
  int64_t version = 0;
  tbe_status status;
  WITHOUT_GIL(status = (is_older ? tbe_staged_catch_up : tbe_engine_update)(engine, changes, count,
                                                                            &version));
  PyMem_Free(changes);
  return VersionOrRaise(status, version);
}

static PyObject* PauseUpdates(PyObject* Py_UNUSED(module), PyObject* capsule) {
  tbe_engine* engine;
  if (!ToEngine(capsule, &engine)) return NULL;
  tbe_pause* pause;
  tbe_status status;
  WITHOUT_GIL(status = tbe_engine_pause_updates(engine, &pause));
  return PauseOrRaise(status, pause);
}

static PyObject* Save(PyObject* Py_UNUSED(module), PyObject* args) {
  tbe_engine* engine;
  const char* path;
  int force;
  PyObject *features, *metadata;
  if (!PyArg_ParseTuple(args, "O&ypOO", ToEngine, &engine, &path, &force, &features, &metadata))
    return NULL;
  tbe_save_options options = {sizeof options, .force = force, .has_features = features != Py_None,
                              .has_metadata = metadata != Py_None};
  if (options.has_features) {
    if ((options.features = ReadFeatures(features)) == NULL) return NULL;
    options.feature_count = PyTuple_Size(features);
  }
  if (options.has_metadata) {
    if ((options.metadata = ReadMetadata(metadata)) == NULL) {
      PyMem_Free((void*)options.features);
      return NULL;
    }
    options.metadata_count = PyTuple_Size(metadata);
  }
  int64_t version = 0;
  tbe_status status;
  WITHOUT_GIL(status = tbe_engine_save_with_options(engine, path, &options, &version));
  PyMem_Free((void*)options.features);
  PyMem_Free((void*)options.metadata);
  return VersionOrRaise(status, version);
}

static PyObject* Publish(PyObject* Py_UNUSED(module), PyObject* args) {
  tbe_engine* engine;
  const char* address;
  long long grace, deadline;
  int force, skip_room_check, skip_replica_wait;
  if (!PyArg_ParseTuple(args, "O&yLLppp", ToEngine, &engine, &address, &grace, &deadline, &force,
                        &skip_room_check, &skip_replica_wait)) {
    return NULL;
  }
  const tbe_publish_options options = {sizeof options,
                                       .grace_ms = grace,
                                       .deadline_ms = deadline,
                                       .force = force,
                                       .skip_room_check = skip_room_check,
                                       .skip_replica_wait = skip_replica_wait};
  tbe_status status;
  WITHOUT_GIL(status = tbe_engine_publish(engine, address, &options));
  return NoneOrRaise(status);
}

static PyObject* Unpublish(PyObject* Py_UNUSED(module), PyObject* args) {
  const char* address;
  long long deadline;
  int skip_replica_wait;
  if (!PyArg_ParseTuple(args, "yLp", &address, &deadline, &skip_replica_wait)) return NULL;
  const tbe_publish_options options = {sizeof options, .deadline_ms = deadline,
                                       .skip_replica_wait = skip_replica_wait};
  tbe_status status;
  WITHOUT_GIL(status = tbe_unpublish(address, &options));
  return NoneOrRaise(status);
}

static PyObject* ServedModel(PyObject* Py_UNUSED(module), PyObject* capsule) {
  tbe_engine* engine;
  if (!ToEngine(capsule, &engine)) return NULL;
  tbe_model* model;
  tbe_status status;
  WITHOUT_GIL(status = tbe_engine_model(engine, &model));
  return ModelOrRaise(status, model);
}

static PyObject* StreamModel(PyObject* Py_UNUSED(module), PyObject* capsule) {
  tbe_engine* engine;
  if (!ToEngine(capsule, &engine)) return NULL;
  tbe_model* model;
  tbe_status status;
  WITHOUT_GIL(status = tbe_engine_stream_model(engine, &model));
  return ModelOrRaise(status, model);
}

PyMethodDef refresh_functions[] = {
    {"version", Version, METH_O, NULL},
    {"swap", Swap, METH_VARARGS, NULL},
    {"stage", Stage, METH_VARARGS, NULL},
    {"commit", Commit, METH_VARARGS, NULL},
    {"discard", Discard, METH_O, NULL},
    {"rollback", Rollback, METH_VARARGS, NULL},
    {"drop_previous", DropPrevious, METH_O, NULL},
    {"update", Update, METH_VARARGS, NULL},
    {"save", Save, METH_VARARGS, NULL},
    {"publish", Publish, METH_VARARGS, NULL},
    {"unpublish", Unpublish, METH_VARARGS, NULL},
    {"served_model", ServedModel, METH_O, NULL},
    {"stream_model", StreamModel, METH_O, NULL},
    {"pause_updates", PauseUpdates, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
