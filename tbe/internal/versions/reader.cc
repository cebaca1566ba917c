#include "tbe/internal/versions/reader.h"

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "tbe/internal/rows/remote_tables.h"
#include "tbe/internal/versions/table_versions.h"
#include "tbe/status_macros.h"

namespace tbe {

Reader::Reader(TableVersions& versions, Branch& branch, const Plan& plan,
               std::shared_ptr<GpuReaderState> gpu)
    : branch(branch),
      features(plan.feature_count()),
      gpu(std::move(gpu)),
      plan_(plan),
      versions_(versions),
      version_(versions.current(branch)->version) {
  for (size_t f = 0; f < features.size(); ++f) features[f].table = plan.features()[f].table;
}

void Reader::Leave() {
  EndReplay();
  versions_.Leave(*this);
}

absl::Status Reader::ReadOnce(Visitor lookup) {
  const absl::Cleanup leave = [this] {
    if (ActivityOf(word_.load(std::memory_order_relaxed)) == kLookup) Set(kIdle);
  };
  versions_.gate_.Enter(*this);
  const Snapshot* snapshot = branch.published;
  if (snapshot == nullptr) return branch.status();
  version_ = snapshot->version;
  return lookup(*snapshot);
}

absl::Status Reader::Read(Visitor lookup) {
  SourcePoller& poller = versions_.poller_;
  if (!poller.is_started()) return ReadOnce(lookup);
  const ScopedLookupStart start;
  while (true) {
    TBE_RETURN_IF_ERROR(poller.ResumeIfForked());
    // The poller follows only the served tables, some of which a staged lookup may read too.
    const int64_t served =
        branch.is_staged ? versions_.current(*versions_.served_branch())->version.load() : 0;
    absl::Status status = ReadOnce(lookup);
    if (!absl::IsDataLoss(status)) return status;
    TBE_ASSIGN_OR_RETURN(
        const bool has_moved_on,
        Within(poller.AwaitSwapAfter(branch.is_staged ? served : version_), status.message()));
    if (!has_moved_on) return status;
  }
}

absl::Status Reader::BindIfSwapped(const Snapshot& snapshot,
                                   absl::FunctionRef<absl::Status()> bind) {
  if (bound_ == snapshot.first_version) return absl::OkStatus();
  TBE_RETURN_IF_ERROR(bind());
  bound_ = snapshot.first_version;
  return absl::OkStatus();
}

absl::Status Reader::BeginReplay(Visitor prepare) {
  return Read([&](const Snapshot& snapshot) {
    TBE_RETURN_IF_ERROR(prepare(snapshot));
    in_replay_ = true;
    if (gpu != nullptr) ReaderGate::ContinueAsReplay(*this);
    return absl::OkStatus();
  });
}

void Reader::EndReplay() {
  in_replay_ = false;
  Set(kIdle);
}

std::shared_ptr<const Snapshot> Reader::SuccessorOf(const Snapshot& held) const {
  return branch.published != &held ? versions_.current(branch) : nullptr;
}

}  // namespace tbe
