#include "valkey/client/cluster.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <optional>
#include <utility>

#include "absl/strings/match.h"
#include "tbe/layout.h"
#include "tbe/status_macros.h"

namespace tbe::valkey {
namespace {

using std::chrono::milliseconds;

// Returns whether a command that got this kind of error may succeed a little later.
bool IsTemporary(absl::string_view kind) {
  return kind == "TRYAGAIN" || kind == "CLUSTERDOWN" || kind == "LOADING" || kind == "MASTERDOWN" ||
         kind == "BUSY" || kind == "UNBLOCKED";
}

// Returns whether the error says that the user may not send ASKING. Such a user cannot reach a key
// that has migrated until its whole slot has.
bool RefusesAsking(const redisReply& error) {
  return ErrorKind(error) == "NOPERM" && absl::StrContains(TextOf(error), "'asking' command");
}

absl::Status StatusOf(const redisReply& error, const Node& from, absl::string_view advice = {}) {
  const absl::string_view kind = ErrorKind(error);
  const std::string message = absl::StrCat("node ", from.endpoint().ToString(), " answered ",
                                           Quoted(TextOf(error).substr(0, 300)));
  if (kind == "NOAUTH") {
    return absl::PermissionDeniedError(
        absl::StrCat(message, ": put the password in ", kPasswordVariable));
  }
  if (RefusesAsking(error)) {
    return absl::PermissionDeniedError(
        absl::StrCat(message, ": a slot is migrating, for which the user's ACL needs +asking"));
  }
  // Services have many ways to word the error for a command that they hide.
  if (!advice.empty() && (kind == "NOPERM" || kind == "ERR") && !HasTooManyClients(error)) {
    return absl::PermissionDeniedError(absl::StrCat(message, ". ", advice));
  }
  if (kind == "NOPERM" || kind == "DENIED") return absl::PermissionDeniedError(message);
  if (kind == "OOM") return absl::ResourceExhaustedError(message);
  if (kind == "WRONGTYPE") return absl::DataLossError(message);
  if (kind == "READONLY") return absl::FailedPreconditionError(message);
  return absl::UnavailableError(message);
}

}  // namespace

// A Delivery carries out one call of Run. It sends rounds until every command has its reply.
class Cluster::Delivery {
 public:
  Delivery(Cluster& cluster, const Commands& commands, Deadline deadline, OnReply on_reply)
      : cluster_(cluster),
        commands_(commands),
        deadline_(deadline),
        silence_limit_(std::min<Clock::duration>((deadline - Clock::now()) / 3, milliseconds(250))),
        on_reply_(on_reply),
        to_send_(commands.size()) {
    std::iota(to_send_.begin(), to_send_.end(), 0);
  }

  absl::Status Run() && {
    // The first rounds follow one another without a pause, because a redirection or a stale
    // connection needs none.
    constexpr int kPromptRounds = 3;
    if (cluster_.kind_ == Kind::kUnknown) cluster_.Refresh(HalfwayTo(deadline_));
    for (int round = 1;; ++round) {
      std::vector<Exchange> exchanges = Route();
      TBE_RETURN_IF_ERROR(Await(exchanges));
      TBE_RETURN_IF_ERROR(error_);
      if (to_send_.empty() && redirections_.empty()) return absl::OkStatus();
      if (!to_send_.empty()) TBE_RETURN_IF_ERROR(CheckCancelled());
      if (round >= kPromptRounds) {
        // If no node has ever answered, the address is probably wrong, and no failover will help.
        if (!cluster_.has_answered_) return retry_cause_;
        const milliseconds pause(1 << std::min(round - kPromptRounds, 7));
        TBE_RETURN_IF_ERROR(SleepUntil(std::min(Clock::now() + pause, deadline_)));
      }
      if (Clock::now() >= deadline_) return retry_cause_;
      const bool has_moved = std::any_of(redirections_.begin(), redirections_.end(),
                                         [](const Redirection& r) { return !r.asking; });
      if (has_moved || !to_send_.empty()) cluster_.Refresh(HalfwayTo(deadline_));
    }
  }

 private:
  struct Redirection {
    size_t command;
    Endpoint to;
    bool asking;  // ASK redirects only this command, and MOVED its whole slot.
  };

  // Sorts the commands that are still to be sent into one Exchange for each node.
  std::vector<Exchange> Route() {
    std::shared_ptr<const SlotMap> map = cluster_.map();
    std::vector<uint16_t> targets;
    if (!redirections_.empty()) {
      SlotMap patched = *map;
      for (const Redirection& redirection : redirections_) {
        targets.push_back(patched.IndexOf(redirection.to));
        if (!redirection.asking)
          patched.primary[commands_.slot(redirection.command)] = targets.back();
      }
      map = std::make_shared<const SlotMap>(patched);
      cluster_.SetMap(std::move(patched));
    }
    std::vector<Exchange> exchanges(map->nodes.begin(), map->nodes.end());
    for (size_t i = 0; i < redirections_.size(); ++i) {
      exchanges[targets[i]].Add(commands_, redirections_[i].command, redirections_[i].asking);
    }
    for (const size_t command : to_send_) {
      exchanges[map->primary[commands_.slot(command)]].Add(commands_, command);
    }
    redirections_.clear();
    to_send_.clear();
    return exchanges;
  }

  // Runs the exchanges to their end. It returns only Cancelled, and records other errors in
  // `error_` and `retry_cause_`.
  absl::Status Await(std::vector<Exchange>& exchanges) {
    for (Exchange& exchange : exchanges) exchange.Start(cluster_.access_, deadline_);
    const auto take = [this](size_t command, const Node& from, Reply reply) {
      Take(command, from, std::move(reply));
    };
    while (true) {
      const Clock::time_point began = Clock::now();
      TBE_RETURN_IF_ERROR(Exchange::Advance(absl::MakeSpan(exchanges),
                                            std::min(began + silence_limit_, deadline_), take));
      if (Clock::now() >= deadline_ ||
          std::none_of(exchanges.begin(), exchanges.end(), std::mem_fn(&Exchange::is_running))) {
        break;
      }
      DropReplacedNodes(exchanges, began);
    }
    for (Exchange& exchange : exchanges) {
      if (exchange.is_running()) {
        exchange.Fail(absl::DeadlineExceededError("it had not answered by the deadline"));
      }
      if (exchange.status().ok()) continue;
      exchange.AppendUnanswered(to_send_);
      // If no login has ever worked, a refusal is not due to a change, and will not pass.
      if (absl::IsPermissionDenied(exchange.status()) && !cluster_.has_answered_) {
        error_.Update(exchange.status());
      }
      // If the deadline cut the last attempt short, the earlier cause is the more useful one to
      // report.
      if (retry_cause_.ok() || !absl::IsDeadlineExceeded(exchange.status()) ||
          Clock::now() - exchange.last_heard() > silence_limit_) {
        retry_cause_ = exchange.status();
      }
    }
    return absl::OkStatus();
  }

  // Stops waiting for silent nodes that are no longer primaries. A node that hangs does not close
  // its connections, so only the other nodes can tell that a replica has taken over.
  void DropReplacedNodes(std::vector<Exchange>& exchanges, Clock::time_point silent_since) {
    const auto is_silent = [&](const Exchange& exchange) {
      return exchange.is_running() && exchange.last_heard() < silent_since;
    };
    std::vector<const Node*> silent;
    for (const Exchange& exchange : exchanges) {
      if (is_silent(exchange)) silent.push_back(&exchange.node());
    }
    if (silent.empty()) return;
    cluster_.Refresh(std::min(Clock::now() + silence_limit_, deadline_), silent);
    const std::shared_ptr<const SlotMap> map = cluster_.map();
    for (Exchange& exchange : exchanges) {
      if (is_silent(exchange) && !map->IsPrimary(exchange.node())) {
        exchange.Fail(absl::UnavailableError("it does not answer"));
      }
    }
  }

  void Take(size_t command, const Node& from, Reply reply) {
    if (!cluster_.has_answered_) cluster_.has_answered_ = true;
    if (!error_.ok()) return;
    if (reply->type != REDIS_REPLY_ERROR) {
      error_ = on_reply_(command, from, std::move(reply));
      return;
    }
    const absl::string_view kind = ErrorKind(*reply);
    const bool is_redirection = kind == "MOVED" || kind == "ASK";
    if (!is_redirection && !IsTemporary(kind) && !RefusesAsking(*reply)) {
      error_ = StatusOf(*reply, from, commands_.advice());
      return;
    }
    // If ASKING was refused, that refusal is more useful to report than the ASK that follows it.
    const bool is_informative = kind != "ASK" || !absl::IsPermissionDenied(retry_cause_);
    if (is_informative && to_send_.empty() && redirections_.empty())
      retry_cause_ = StatusOf(*reply, from);
    if (is_redirection) {
      cluster_.kind_ = Kind::kCluster;
      if (std::optional<Endpoint> to = ParseRedirection(TextOf(*reply), from.endpoint())) {
        redirections_.push_back({command, *std::move(to), kind == "ASK"});
        return;
      }
    }
    to_send_.push_back(command);
  }

  Cluster& cluster_;
  const Commands& commands_;
  const Deadline deadline_;
  // When a node has been silent for this long, the other nodes are asked whether it was replaced.
  const Clock::duration silence_limit_;
  const OnReply on_reply_;

  std::vector<size_t> to_send_;
  std::vector<Redirection> redirections_;
  absl::Status retry_cause_;  // This says why another round is needed.
  absl::Status error_;        // This is an error that no further round can cure.
};

Cluster::Cluster(const Address& address, const Cluster* inherited) : access_(address) {
  SlotMap map;
  map.IndexOf(address.server);
  if (inherited != nullptr) {
    has_answered_ = inherited->has_answered_.load();
    // This must not wait, because a thread that held the lock at the fork does not exist in the
    // child.
    if (const std::unique_lock lock(inherited->mutex_, std::try_to_lock); lock) {
      for (const auto& node : inherited->map_->nodes) map.IndexOf(node->endpoint());
    }
  }
  SetMap(std::move(map));
}

absl::Status Cluster::Run(const Commands& commands, Deadline deadline, OnReply on_reply) {
  if (commands.size() == 0) return absl::OkStatus();
  return Delivery(*this, commands, deadline, on_reply).Run();
}

absl::StatusOr<Reply> Cluster::Call(Words words, Deadline deadline) {
  Commands commands;
  commands.Add(words);
  Reply result;
  TBE_RETURN_IF_ERROR(Run(commands, deadline, [&](size_t, const Node&, Reply reply) {
    result = std::move(reply);
    return absl::OkStatus();
  }));
  return result;
}

std::shared_ptr<const SlotMap> Cluster::map() const {
  const std::lock_guard lock(mutex_);
  return map_;
}

void Cluster::SetMap(SlotMap map) {
  auto shared = std::make_shared<const SlotMap>(std::move(map));
  const std::lock_guard lock(mutex_);
  map_.swap(shared);
}

void Cluster::Refresh(Deadline deadline, const std::vector<const Node*>& silent) {
  if (kind_ == Kind::kSingle) return;
  const std::shared_ptr<const SlotMap> earlier = map();
  std::vector<std::shared_ptr<Node>> healthy;
  std::vector<std::shared_ptr<Node>> suspect;
  for (const std::shared_ptr<Node>& node : earlier->nodes) {
    if (std::find(silent.begin(), silent.end(), node.get()) != silent.end()) continue;
    (node->is_suspect() ? suspect : healthy).push_back(node);
  }
  // A suspect node is asked now and then, because it may have recovered, and the healthy nodes may
  // be the ones that are cut off from the cluster.
  const size_t turn = next_to_ask_++;
  const bool asks_suspect = healthy.empty() || (!suspect.empty() && turn % 7 == 6);
  const std::vector<std::shared_ptr<Node>>& nodes = asks_suspect ? suspect : healthy;
  if (nodes.empty()) return;

  Commands commands;
  commands.AddFor(0, {"CLUSTER", "SLOTS"});
  Exchange exchange(nodes[HashOfId(turn) % nodes.size()]);
  exchange.Add(commands, 0);
  exchange.Start(access_, deadline);
  const auto take = [&](size_t, const Node& from, Reply reply) {
    has_answered_ = true;
    if (std::optional<SlotMap> map = ParseSlots(*reply, from.endpoint(), *earlier)) {
      kind_ = Kind::kCluster;
      SetMap(*std::move(map));
    } else if (reply->type == REDIS_REPLY_ERROR && !IsTemporary(ErrorKind(*reply))) {
      // The server is not in a cluster, or this user may not ask about it. In the second case,
      // redirections fill the map, and tell which node has taken over from a suspect.
      Kind unknown = Kind::kUnknown;
      kind_.compare_exchange_strong(unknown, Kind::kSingle);
      if (kind_ == Kind::kCluster) SetMap(earlier->WithoutSuspects(from.endpoint()));
    }
  };
  if (Exchange::Advance({&exchange, 1}, deadline, take).ok() && exchange.is_running()) {
    exchange.Fail(absl::DeadlineExceededError("it does not answer"));
  }
}

absl::Status CheckTimeLimit(absl::string_view what, milliseconds limit) {
  if (limit >= milliseconds(1) && limit <= std::chrono::hours(24)) return absl::OkStatus();
  return InvalidArgument(what, " of ", limit.count(), " ms is outside 1 ms to 24 hours");
}

}  // namespace tbe::valkey
