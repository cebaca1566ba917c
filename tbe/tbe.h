// tbe looks up rows of quantized embedding tables, on the CPU or on an NVIDIA GPU, with the same
// bits on both. This header introduces the library, and includes all that most programs need. Link
// //:cpu, or //:cuda to have the GPU engine too.
//
// FIVE WORDS
//
// A TABLE is a matrix with one row for each id, such as one for each item in a shop. The count of
// its columns is its dim. Its rows are stored packed, for example with 4 bits for each element. The
// formats are listed in tbe/quant/format.h, and RowFormat::kFp32 is the lossless one. A Model is a
// set of tables with names.
//
// A FEATURE is one input of a request, such as the items that a user has clicked. Each feature
// reads one table, and several features may read the same table.
//
// A request has a batch of samples, such as users. A BAG is the list of ids that one sample has for
// one feature. Bags may differ in length, and may be empty.
//
// A POOLED lookup reduces each bag to one vector, which is the sum of its rows unless the feature
// has another Pooling, such as the mean. An empty bag gives zeros. A SEQUENCE lookup returns the
// row of every id as it is. Both write floats.
//
// A REQUEST
//
// `indices` has the ids of all the bags, one bag after another. The bags of the first feature come
// first, sample by sample, and then those of the next feature. `offsets` says where each bag starts
// in `indices`, and ends with the count of ids. Here are two features and two samples:
//
//                 feature "user"          feature "clicks"
//              sample 0   sample 1     sample 0     sample 1
//   indices   [   1    |     0     |   0   1   2  |    2    ]
//   offsets   [ 0,       1,          2,             5,       6 ]
//
// A pooled output has one row for each sample, with the features side by side:
//
//   sample 0  [ users[1] | items[0] + items[1] + items[2] ]
//   sample 1  [ users[0] | items[2]                       ]
//
// A sequence output has one row for each of the six ids, in their order. If the features differ in
// dim, so do those rows, and they are written without gaps. Plan::SequenceOutputShape is then only
// an upper bound, and SequenceShapesByFeature gives the exact sizes.
//
// Id -1 is allowed in any table. It stands for a row that has been pruned, and gives zeros.
//
// One call can rank many candidates for one user, because each feature may have its own count of
// bags (Request::batch_sizes). A Feature can also truncate, pad and hash its ids (tbe/feature.h),
// and a model file can store its features. docs/ranking.md walks through such a request.
//
// A FIRST PROGRAM
//
// This makes a table from floats and sums two bags. It is examples/quickstart.cc, in a function
// that returns an absl::Status.
//
//   const std::vector<float> floats = {0, 1, 2, 15, 15, 0, 3, 4, 5, 15, 0, 6};  // 3 rows of dim 4
//   auto table = tbe::QuantizeTable("items", {floats.data(), 3, 4}, {tbe::RowFormat::kInt4});
//   if (!table.ok()) return table.status();
//   auto model = tbe::Model::FromTables({*table});
//   if (!model.ok()) return model.status();
//   auto engine = tbe::CreateEngine(*model, "auto");  // This takes a GPU if one is usable.
//   if (!engine.ok()) return engine.status();
//
//   const std::vector<int32_t> ids = {0, 1, 2}, offsets = {0, 2, 3};  // bags {0, 1} and {2}
//   std::vector<float> sums(8);
//   absl::Status status = (*engine)->Pooled({ids, offsets}, sums);
//   if (!status.ok()) return status;
//   for (float sum : sums) std::cout << sum << ' ';  // 15 1 5 19 5 15 0 6
//
// A SERVER
//
// A server loads a model file, which `model->Save(path)` or the command `tbe quantize` has written.
// The server names its features, and shares one Engine among all its threads. This is the request
// of the picture, from examples/server.cc:
//
//   auto model = tbe::Model::Load(path);
//   if (!model.ok()) return model.status();
//   tbe::DeviceOptions options;
//   options.features = {{"users"}, {"items", tbe::Pooling::kSum}};  // the table of each feature
//   auto created = tbe::CreateEngine(*model, "cpu", options);
//   if (!created.ok()) return created.status();
//   tbe::Engine& engine = **created;
//
//   const std::vector<int64_t> indices = {1, 0, 0, 1, 2, 2}, offsets = {0, 1, 2, 5, 6};
//   const tbe::Request request = {indices, offsets};
//   auto shape = engine.plan().PooledOutputShape(request);  // or SequenceOutputShape
//   if (!shape.ok()) return shape.status();
//   std::vector<float> out(shape->size());
//   absl::Status status = engine.Pooled(request, out);  // or Sequence
//   if (!status.ok()) return status;
//
// The server can change the tables while other threads look up. Update writes some rows, and Swap
// replaces whole tables. Each returns the new version number of the tables.
//
//   const std::vector<int64_t> ids = {2};
//   const std::vector<float> row = {15, 0, 0, 0};
//   auto version = engine.Update({tbe::RowChange::Floats("items", ids, {row.data(), 1, 4})});
//   if (version.ok()) version = engine.SwapFrom([&] { return tbe::Model::Load(next_path); });
//   if (!version.ok()) return version.status();
//
// WHAT YOU CAN RELY ON
//
// Ownership. You own the buffers of a lookup. A Request and an Output only point to them, so keep
// them alive until the call returns. An engine keeps alive what it needs of its model, so you may
// destroy the Model first.
//
// Threads. Any number of threads may use a Model or an Engine at once. Each lookup sees one whole
// version of the tables, and never a part of an update.
//
// Errors. The library never aborts or throws. A call that can fail returns an absl::Status or an
// absl::StatusOr, whose message names the cause. Every id and offset is checked, so no request can
// make a lookup touch memory outside its buffers and tables. An id outside its table is OutOfRange.
// It then acts as -1, and the rest of the output is still right. Other bad input is
// InvalidArgument. The next request is served as usual.
//
// Results. A lookup gives the same bits on every device, with any count of threads, and whatever
// else is in the batch.
//
// WHERE TO GO NEXT
//
// Each header below describes its part in full. All the headers under tbe/ are public, except for
// those under tbe/internal/. A few are not included here, because few programs need them:
//
//   tbe/cancel.h          cancels a load, a swap or a save.
//   tbe/cuda/quantize.h   quantizes floats that are in GPU memory.
//   tbe/diff.h            tells what has changed between two models.
//   tbe/file/convert.h    turns a training checkpoint into a model file.
//   tbe/inspect.h         shows which row an id reads, and lists a table's keys.
//   tbe/prometheus.h      writes an engine's counters for Prometheus.
//   tbe/row_source.h      lets an engine fetch rows from storage of your own.
//   tbe/valkey/publish.h  puts a model in a Valkey or Redis cluster.
//   tbe/version.h         tells which release of tbe this is.
//   tbe/capi/tbe.h        is the interface for C.
#pragma once

// A Model is loaded from a file, or is made of tables that are quantized from floats.
#include "tbe/file/quantize_table.h"
#include "tbe/model.h"

// A table's ids are its row numbers, unless it has a remap. With one, it can have any keys as ids.
#include "tbe/remap.h"

// An Engine serves a model on one device, which CreateEngine picks by its name.
#include "tbe/device/select.h"
#include "tbe/engine.h"

// A Plan has an engine's features and the shapes of its outputs. A Request has the ids of a lookup.
#include "tbe/feature.h"
#include "tbe/plan.h"
#include "tbe/request.h"

// A Context is for servers that keep their requests in GPU memory and use CUDA streams or graphs.
#include "tbe/context.h"

// A Ticket stands for a lookup that has been started early, because its rows must be fetched.
#include "tbe/ticket.h"

// A RowChange is one part of an update, and EngineStats has an engine's counters.
#include "tbe/stats.h"
#include "tbe/update.h"
