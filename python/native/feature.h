// A feature travels as a tuple of its table, the code of its pooling, max_length or 0, padding_id
// or None, modulo, and position_weights or None.
#pragma once

#include "python/native/module.h"

// Returns an array, to be freed by PyMem_Free, with an element for each feature in `tuple`. The
// elements point to the tuple's strings. After a failure it returns NULL, with an exception set.
tbe_feature_spec* ReadFeatures(PyObject* tuple);

PyObject* DescribeFeature(const tbe_feature_spec* feature);
