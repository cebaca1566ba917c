#include "valkey/client/cluster.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

#include "absl/strings/match.h"
#include "tbe/model.h"
#include "tbe/status_macros.h"
#include "valkey/client/round.h"

namespace tbe::valkey {
namespace {

using std::chrono::milliseconds;

// Whether the same command may succeed a little later.
bool IsPassing(absl::string_view kind) {
  return kind == "TRYAGAIN" || kind == "CLUSTERDOWN" || kind == "LOADING" || kind == "MASTERDOWN" ||
         kind == "BUSY" || kind == "UNBLOCKED";
}

// A user who may not send ASKING cannot reach a key that has migrated, until its whole slot has.
bool RefusesAsking(const redisReply& error) {
  return ErrorKind(error) == "NOPERM" && absl::StrContains(TextOf(error), "'asking' command");
}

absl::Status StatusOf(const redisReply& error, const Node& from) {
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
  if (kind == "NOPERM" || kind == "DENIED") return absl::PermissionDeniedError(message);
  if (kind == "OOM") return absl::ResourceExhaustedError(message);
  if (kind == "WRONGTYPE") return absl::DataLossError(message);
  if (kind == "READONLY") return absl::FailedPreconditionError(message);
  return absl::UnavailableError(message);
}

}  // namespace

// The rounds of one call of Run.
class Cluster::Delivery {
 public:
  Delivery(Cluster& cluster, const Commands& commands, Deadline deadline, OnReply on_reply)
      : cluster_(cluster),
        commands_(commands),
        deadline_(deadline),
        patience_(std::min<Clock::duration>((deadline - Clock::now()) / 3, milliseconds(250))),
        on_reply_(on_reply),
        to_send_(commands.size()) {
    std::iota(to_send_.begin(), to_send_.end(), 0);
  }

  absl::Status Run() && {
    // A redirection or a connection that has gone stale needs no pause.
    constexpr int kPromptRounds = 3;
    if (cluster_.kind_ == Kind::kUnknown) cluster_.Refresh(HalfwayTo(deadline_));
    for (int round = 1;; ++round) {
      std::vector<Exchange> exchanges = Route();
      TBE_RETURN_IF_ERROR(Await(exchanges));
      TBE_RETURN_IF_ERROR(error_);
      if (to_send_.empty() && redirections_.empty()) return absl::OkStatus();
      if (!to_send_.empty()) TBE_RETURN_IF_ERROR(CheckCancelled());
      if (round >= kPromptRounds) {
        if (!cluster_.has_answered_) return obstacle_;  // a wrong address, and no failover
        const milliseconds pause(1 << std::min(round - kPromptRounds, 7));
        TBE_RETURN_IF_ERROR(SleepUntil(std::min(Clock::now() + pause, deadline_)));
      }
      if (Clock::now() >= deadline_) return obstacle_;
      const bool has_moved = std::any_of(redirections_.begin(), redirections_.end(),
                                         [](const Redirection& r) { return !r.asking; });
      if (has_moved || !to_send_.empty()) cluster_.Refresh(HalfwayTo(deadline_));
    }
  }

 private:
  struct Redirection {
    size_t command;
    Endpoint to;
    bool asking;  // ASK holds for this command alone, and MOVED for its slot
  };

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

  // Its only error is Cancelled. The others go to `error_` and `obstacle_`.
  absl::Status Await(std::vector<Exchange>& exchanges) {
    for (Exchange& exchange : exchanges) exchange.Start(cluster_.credentials_, deadline_);
    const auto take = [this](size_t command, const Node& from, Reply reply) {
      Take(command, from, std::move(reply));
    };
    while (true) {
      const Clock::time_point began = Clock::now();
      TBE_RETURN_IF_ERROR(Exchange::Advance(absl::MakeSpan(exchanges),
                                            std::min(began + patience_, deadline_), take));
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
      if (absl::IsPermissionDenied(exchange.status())) error_.Update(exchange.status());
      // A last try that the deadline cut short tells less than the one before it.
      if (obstacle_.ok() || !absl::IsDeadlineExceeded(exchange.status()) ||
          Clock::now() - exchange.last_heard() > patience_) {
        obstacle_ = exchange.status();
      }
    }
    return absl::OkStatus();
  }

  // A node that hangs closes no connection. Only the others can tell that a replica has taken over.
  void DropReplacedNodes(std::vector<Exchange>& exchanges, Clock::time_point silent_since) {
    const auto is_silent = [&](const Exchange& exchange) {
      return exchange.is_running() && exchange.last_heard() < silent_since;
    };
    std::vector<const Node*> silent;
    for (const Exchange& exchange : exchanges) {
      if (is_silent(exchange)) silent.push_back(&exchange.node());
    }
    if (silent.empty()) return;
    cluster_.Refresh(std::min(Clock::now() + patience_, deadline_), silent);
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
    if (!is_redirection && !IsPassing(kind) && !RefusesAsking(*reply)) {
      error_ = StatusOf(*reply, from);
      return;
    }
    // An ASK that follows a refused ASKING tells less than that refusal.
    const bool is_news = kind != "ASK" || !absl::IsPermissionDenied(obstacle_);
    if (is_news && to_send_.empty() && redirections_.empty()) obstacle_ = StatusOf(*reply, from);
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
  const Clock::duration patience_;  // with a silent node, before the others are asked about it
  const OnReply on_reply_;

  std::vector<size_t> to_send_;
  std::vector<Redirection> redirections_;
  absl::Status obstacle_;  // why there is another round
  absl::Status error_;     // why there is none
};

Cluster::Cluster(const Address& address, const Cluster* inherited)
    : credentials_(address.credentials) {
  SlotMap map;
  map.IndexOf(address.server);
  if (inherited != nullptr) {
    has_answered_ = inherited->has_answered_.load();
    // The thread that may have held the lock at the fork is not here to release it.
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

absl::Status Cluster::Run(const Commands& commands, Deadline deadline) {
  return Run(commands, deadline, [](size_t, const Node&, Reply) { return absl::OkStatus(); });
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
  // Now and then a suspect: it may be back, and the healthy ones may be those that are cut off.
  const size_t turn = next_to_ask_++;
  const bool asks_suspect = healthy.empty() || (!suspect.empty() && turn % 7 == 6);
  const std::vector<std::shared_ptr<Node>>& nodes = asks_suspect ? suspect : healthy;
  if (nodes.empty()) return;

  Commands commands;
  commands.AddFor(0, {"CLUSTER", "SLOTS"});
  Exchange exchange(nodes[HashOfId(turn) % nodes.size()]);
  exchange.Add(commands, 0);
  exchange.Start(credentials_, deadline);
  const auto take = [&](size_t, const Node& from, Reply reply) {
    has_answered_ = true;
    if (std::optional<SlotMap> map = ParseSlots(*reply, from.endpoint(), *earlier)) {
      kind_ = Kind::kCluster;
      SetMap(*std::move(map));
    } else if (reply->type == REDIS_REPLY_ERROR && !IsPassing(ErrorKind(*reply))) {
      // No cluster, or none that this user may ask about. Redirections then fill the map,
      // and tell who has taken over from a suspect.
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
