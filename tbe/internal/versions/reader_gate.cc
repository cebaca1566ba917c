#include "tbe/internal/versions/reader_gate.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"

namespace tbe {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::microseconds;

// The usual wait is for one lookup or one batch. A thread that slept through it would wake late,
// and often on another's core.
constexpr microseconds kSpin(1000);
constexpr microseconds kLeastPatience(2000);
constexpr std::chrono::seconds kLongestReplay(5);
constexpr Clock::duration kForever = Clock::duration::max();

// Polls, so that a lookup need not tell anyone when it ends.
template <typename Condition>
bool Await(Condition done, Clock::duration limit = kForever) {
  const Clock::time_point start = Clock::now();
  while (!done()) {
    const Clock::duration waited = Clock::now() - start;
    if (waited > limit) return false;
    if (waited > kSpin) {
      std::this_thread::sleep_for(std::min<Clock::duration>(waited / 8, kSpin));
    } else {
      std::this_thread::yield();
    }
  }
  return true;
}

// The outermost replay that this thread has begun. Only a hint: no write's safety rests on it.
struct OwnReplay {
  bool is_open() const {
    const std::shared_ptr<const Presence> alive = presence.lock();
    return alive != nullptr && alive->state() == state;
  }

  std::weak_ptr<const Presence> presence;
  uint64_t state = 0;
};
thread_local OwnReplay own_replay;

std::optional<Busy> FirstBusy(const Gate::Presences& everyone) {
  for (const std::shared_ptr<Presence>& presence : everyone) {
    const uint64_t state = presence->state();
    if (Presence::KindOf(state) != Presence::kIdle) return Busy{presence, state};
  }
  return std::nullopt;
}

}  // namespace

void Presence::AwaitLookup() const {
  const uint64_t seen = state();
  if (KindOf(seen) == kLookup) Await([&] { return state() != seen; });
}

void Gate::ContinueAsReplay(const std::shared_ptr<Presence>& presence) {
  presence->Set(Presence::kReplay);
  if (!own_replay.is_open()) own_replay = {presence, presence->state()};
}

bool Gate::Concerns(const Presence& presence) const {
  const std::vector<int>& tables = presence.read_tables();
  return std::any_of(tables.begin(), tables.end(),
                     [&](int table) { return wanted_[table].load(); });
}

void Gate::EnterLater(Presence& presence) {
  const Phase allowed = own_replay.is_open() ? Phase::kClosing : Phase::kOpen;
  const auto may_enter = [&] { return phase_ <= allowed || !Concerns(presence); };
  ++waiting_;
  while (!may_enter()) {
    presence.Set(Presence::kIdle);
    if (!Await(may_enter, kSpin)) {
      std::unique_lock lock(mutex_);
      phase_changed_.wait(lock, may_enter);
    }
    presence.Set(Presence::kLookup, std::memory_order_seq_cst);
  }
  --waiting_;
}

void Gate::SetPhase(Phase phase) {
  {
    const std::lock_guard lock(mutex_);
    phase_ = phase;
  }
  phase_changed_.notify_all();
}

// Reaches kWriting, or returns who took too long.
std::optional<Busy> Gate::Close(absl::FunctionRef<Presences()> everyone, Presences& concerned) {
  const auto list = [&] {
    concerned = everyone();
    const auto other = [&](const std::shared_ptr<Presence>& one) { return !Concerns(*one); };
    concerned.erase(std::remove_if(concerned.begin(), concerned.end(), other), concerned.end());
  };
  const Clock::time_point deadline = Clock::now() + patience_;
  while (true) {
    SetPhase(Phase::kClosing);
    list();
    while (std::optional<Busy> busy = FirstBusy(concerned)) {
      if (!Await([&] { return busy->has_ended(); }, deadline - Clock::now())) return busy;
    }
    phase_ = Phase::kWriting;
    list();
    std::optional<Busy> late = FirstBusy(concerned);
    if (!late || Clock::now() > deadline) return late;
  }
}

absl::Status Gate::Exclusively(absl::Span<const int> tables,
                               absl::FunctionRef<Presences()> everyone,
                               absl::FunctionRef<absl::Status(const Presences&)> write) {
  for (const int table : tables) wanted_[table] = true;
  const absl::Cleanup forget = [&] {
    for (const int table : tables) wanted_[table] = false;
  };
  Clock::duration left_for_replays = kLongestReplay;
  for (patience_ = std::max(patience_ * 7 / 8, kLeastPatience);; patience_ *= 4) {
    Await([&] { return waiting_ == 0; });  // or one write after another could starve the lookups
    const Clock::time_point start = Clock::now();
    std::optional<Busy> slow;
    {
      const absl::Cleanup open = [this] { SetPhase(Phase::kOpen); };
      Presences concerned;
      slow = Close(everyone, concerned);
      if (!slow) return write(concerned);
    }

    const bool is_replay = Presence::KindOf(slow->state) == Presence::kReplay;
    Await([&] { return slow->has_ended(); }, is_replay ? left_for_replays : kForever);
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
