#include "python/native/feature.h"

static int ToPaddingId(PyObject* id, tbe_feature_spec* feature) {
  feature->has_padding_id = id != Py_None;
  feature->padding_id = id != Py_None ? PyLong_AsLongLong(id) : 0;
  return !PyErr_Occurred();
}

static bool ReadFeature(PyObject* fields, void* element) {
  tbe_feature_spec* feature = element;
  feature->struct_size = sizeof *feature;
  return PyArg_ParseTuple(fields, "siiO&pz", &feature->table, &feature->pooling,
                          &feature->max_length, ToPaddingId, feature, &feature->modulo,
                          &feature->position_weights);
}

tbe_feature_spec* ReadFeatures(PyObject* tuple) {
  return ReadTuple(tuple, sizeof(tbe_feature_spec), ReadFeature);
}

PyObject* DescribeFeature(const tbe_feature_spec* feature) {
  return Py_BuildValue("siiNNz", feature->table, feature->pooling, feature->max_length,
                       IntOrNone(feature->has_padding_id, feature->padding_id),
                       PyBool_FromLong(feature->modulo), feature->position_weights);
}
