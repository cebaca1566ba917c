// This file writes the counters of engines (tbe/stats.h) in Prometheus's text format, for a server
// to return from its /metrics page. docs/diagnosing.md lists the metrics.
//
//   auto stats = engine->Stats();
//   if (!stats.ok()) return stats.status();
//   absl::StatusOr<std::string> page = tbe::ToPrometheus({{*stats, {{"model", "ads"}}}});
#pragma once

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tbe/stats.h"

namespace tbe {

// Send this as the Content-Type of the page.
inline constexpr char kPrometheusContentType[] = "text/plain; version=0.0.4; charset=utf-8";

// LabeledStats has the counters of one engine, and the labels that all its samples get.
struct LabeledStats {
  EngineStats stats;
  std::map<std::string, std::string> labels = {};
};

// Returns the page for these engines. Pass all of a server's engines to one call, because a page
// may describe each metric only once. Any number of calls may run at once.
//
// The names of tables and the metadata appear only as the values of labels, and a parser gets them
// back unchanged. The exception is text that is not UTF-8, for which Prometheus would refuse the
// whole page. Each such byte is written as the character U+FFFD and two hexadecimal digits. So is
// each byte of a U+FFFD in the text itself, so that different names stay different.
//
// It returns InvalidArgument if two engines have the same labels, or if a label's name is not one
// that Prometheus allows. It also refuses the names that it uses itself, which are "table",
// "residence", "key", "value" and "version".
absl::StatusOr<std::string> ToPrometheus(absl::Span<const LabeledStats> engines);

}  // namespace tbe
