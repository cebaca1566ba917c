#include "tbe/internal/versions/reader_gate.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"

namespace tbe {

thread_local ReaderGate::Busy ReaderGate::own_replay_;

void ReaderGate::Add(std::shared_ptr<Reader> reader, const Plan& plan) {
  const std::vector<int> tables = plan.tables();
  const MutexLock lock(readers_mutex_);
  for (const int table : tables) {
    reader->marks_.push_back(&wanted_[plan.model().tables()[table].name]);
  }
  readers_.push_back(std::move(reader));
}

void ReaderGate::Remove(const Reader& reader) {
  const MutexLock lock(readers_mutex_);
  readers_.erase(std::find(readers_.begin(), readers_.end(), reader.shared_from_this()));
}

Readers ReaderGate::List(absl::FunctionRef<void()> then) const {
  const MutexLock lock(readers_mutex_);
  Readers present = readers_;
  then();
  return present;
}

void ReaderGate::ContinueAsReplay(Reader& reader) {
  reader.Set(Reader::kReplay);
  if (own_replay_.has_ended()) own_replay_ = {reader.weak_from_this(), reader.word_};
}

void ReaderGate::AwaitLookups(const Readers& readers) {
  for (const std::shared_ptr<Reader>& reader : readers) {
    const uint64_t seen = reader->word_;
    if (Reader::ActivityOf(seen) == Reader::kLookup) Await([&] { return reader->word_ != seen; });
  }
}

bool ReaderGate::IsWanted(const Reader& reader) {
  return std::any_of(reader.marks_.begin(), reader.marks_.end(),
                     [](const std::atomic<bool>* mark) { return mark->load(); });
}

// The loop tests its condition only while the reader's word says "in a lookup", as Enter does.
void ReaderGate::EnterLater(Reader& reader) {
  const Phase allowed = own_replay_.has_ended() ? Phase::kOpen : Phase::kClosing;
  const auto may_enter = [&] { return phase_ <= allowed || !IsWanted(reader); };
  Waiters& waiters = waiters_.Get();
  ++waiters.count;
  while (!may_enter()) {
    reader.Set(Reader::kIdle);
    if (!Await(may_enter, kSpinTime)) {
      std::unique_lock lock(waiters.mutex);
      waiters.phase_changed.wait(lock, may_enter);
    }
    reader.Set(Reader::kLookup, std::memory_order_seq_cst);
  }
  --waiters.count;
}

void ReaderGate::SetPhase(Phase phase) {
  Waiters& waiters = waiters_.Get();
  {
    const std::lock_guard lock(waiters.mutex);
    phase_ = phase;
  }
  waiters.phase_changed.notify_all();
}

std::optional<ReaderGate::Busy> ReaderGate::FirstBusy(const Readers& readers) {
  for (const std::shared_ptr<Reader>& reader : readers) {
    const uint64_t word = reader->word_;
    if (Reader::ActivityOf(word) != Reader::kIdle) return Busy{reader, word};
  }
  return std::nullopt;
}

// Reaches kWriting with all the `wanted` readers idle, or returns the reader that took too long.
//
// It looks at the readers twice. The first look waits for them to finish, but proves nothing,
// because a thread with an open replay may still enter. The second look follows the store of
// kWriting, which lets nobody in. If it finds all of them idle, they stay idle.
std::optional<ReaderGate::Busy> ReaderGate::Close(Readers& wanted) {
  const auto list = [&] {
    wanted = List();
    const auto other = [&](const std::shared_ptr<Reader>& reader) { return !IsWanted(*reader); };
    wanted.erase(std::remove_if(wanted.begin(), wanted.end(), other), wanted.end());
  };
  const Clock::time_point deadline = Clock::now() + patience_;
  while (true) {
    SetPhase(Phase::kClosing);
    list();
    while (std::optional<Busy> busy = FirstBusy(wanted)) {
      if (!Await([&] { return busy->has_ended(); }, deadline - Clock::now())) return busy;
    }
    phase_ = Phase::kWriting;
    list();
    std::optional<Busy> late = FirstBusy(wanted);
    if (!late || Clock::now() > deadline) return late;
  }
}

// One slow lookup must not stall all the others behind a closed gate. So after `patience_` the gate
// opens again, and the update waits for that lookup alone. Each further try is four times as
// patient, so that an update gets through even if all lookups are slow. Later updates start from
// that patience, and let it decay.
absl::Status ReaderGate::Exclusively(absl::Span<const std::string> tables,
                                     absl::FunctionRef<absl::Status(const Readers&)> write) {
  constexpr std::chrono::microseconds kLeastPatience(2000);
  constexpr std::chrono::seconds kLongestReplay(5);
  const Waiters& waiters = waiters_.Get();
  std::vector<std::atomic<bool>*> marks;
  {
    const MutexLock lock(readers_mutex_);
    for (const std::string& table : tables) marks.push_back(&wanted_[table]);
  }
  for (std::atomic<bool>* mark : marks) *mark = true;
  const absl::Cleanup forget = [&] {
    for (std::atomic<bool>* mark : marks) *mark = false;
  };
  Clock::duration left_for_replays = kLongestReplay;
  for (patience_ = std::max(patience_ * 7 / 8, kLeastPatience);; patience_ *= 4) {
    // Lookups that the previous update held up go first, or a run of updates could starve them.
    Await([&] { return waiters.count == 0; });
    const Clock::time_point start = Clock::now();
    std::optional<Busy> slow;
    {
      const absl::Cleanup open = [this] { SetPhase(Phase::kOpen); };
      Readers wanted;
      slow = Close(wanted);
      if (!slow) return write(wanted);
    }

    const bool is_replay = Reader::ActivityOf(slow->word) == Reader::kReplay;
    Await([&] { return slow->has_ended(); }, is_replay ? left_for_replays : Clock::duration::max());
    if (is_replay) left_for_replays -= Clock::now() - start;
    if (left_for_replays.count() <= 0) {
      patience_ = kLeastPatience;
      return absl::FailedPreconditionError(
          absl::StrCat("the update waited ", kLongestReplay.count(),
                       " seconds for contexts between BeginReplay and EndReplay"));
    }
  }
}

}  // namespace tbe
