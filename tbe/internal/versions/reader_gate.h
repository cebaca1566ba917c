// Keeps lookups and writers apart, at almost no cost to the lookups: each context announces itself
// in a cache line of its own, and the writer does the looking.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"

namespace tbe {

// What one context is doing. Only the thread that uses the context changes it.
class alignas(64) Presence {
 public:
  // A replay lasts from BeginReplay to EndReplay, so for as long as the caller likes.
  enum Kind : uint8_t { kIdle, kLookup, kReplay };

  // `tables` are the indices of those that the context reads.
  explicit Presence(std::vector<int> tables) : tables_(std::move(tables)) {}

  const std::vector<int>& read_tables() const { return tables_; }

  static Kind KindOf(uint64_t state) { return static_cast<Kind>(state % kKinds); }

  // It never has the same value twice.
  uint64_t state() const { return state_; }
  Kind kind() const { return KindOf(state_.load(std::memory_order_relaxed)); }

  void Set(Kind kind, std::memory_order order = std::memory_order_release) {
    state_.store((state_.load(std::memory_order_relaxed) / kKinds + 1) * kKinds + kind, order);
  }

  // Returns when the lookup under way, if there is one, has ended.
  void AwaitLookup() const;

 private:
  static constexpr uint64_t kKinds = 4;

  std::atomic<uint64_t> state_ = 0;
  const std::vector<int> tables_;
};

// A context in one particular lookup or replay.
struct Busy {
  bool has_ended() const { return presence->state() != state; }

  std::shared_ptr<const Presence> presence;
  uint64_t state;
};

class Gate {
 public:
  using Presences = std::vector<std::shared_ptr<Presence>>;

  explicit Gate(size_t table_count) : wanted_(table_count) {}

  // Begins a lookup, as soon as no writer wants its tables. Setting the presence ends it.
  void Enter(Presence& presence) {
    presence.Set(Presence::kLookup, std::memory_order_seq_cst);
    if (phase_ != Phase::kOpen) EnterLater(presence);
  }

  // Turns a lookup into a replay. Until that ends, the calling thread goes ahead of a waiting
  // writer, which may be waiting for just that thread.
  static void ContinueAsReplay(const std::shared_ptr<Presence>& presence);

  // Runs `write` while those of `everyone` who read one of `tables` are idle, and hands it those.
  // Fails without running it if replays do not end. For one writer at a time.
  absl::Status Exclusively(absl::Span<const int> tables, absl::FunctionRef<Presences()> everyone,
                           absl::FunctionRef<absl::Status(const Presences&)> write);

 private:
  enum class Phase : uint8_t { kOpen, kClosing, kWriting };

  void EnterLater(Presence& presence);
  void SetPhase(Phase phase);
  bool Concerns(const Presence& presence) const;
  std::optional<Busy> Close(absl::FunctionRef<Presences()> everyone, Presences& concerned);

  alignas(64) std::atomic<Phase> phase_ = Phase::kOpen;
  std::vector<std::atomic<bool>> wanted_;  // by table. Set before the gate closes
  alignas(64) std::atomic<int> waiting_ = 0;
  std::mutex mutex_;
  std::condition_variable phase_changed_;

  // How long the gate stays closed for one slow context, before it lets the others go on.
  std::chrono::microseconds patience_{0};
};

}  // namespace tbe
