#include "valkey/client/round.h"

#include <poll.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/strings/match.h"
#include "tbe/status_macros.h"

namespace tbe::valkey {
namespace {

// Returns the error for a refused login. It leaves out the server's own words, which may repeat the
// password.
absl::Status LoginError(const redisReply& error) {
  if (HasTooManyClients(error)) return absl::UnavailableError("it has too many clients");
  return absl::PermissionDeniedError(absl::StrCat("it refused the user name, or the password in ",
                                                  kPasswordVariable, " or ",
                                                  kPasswordFileVariable));
}

}  // namespace

absl::string_view ErrorKind(const redisReply& error) {
  return TextOf(error).substr(0, TextOf(error).find(' '));
}

bool HasTooManyClients(const redisReply& error) {
  return absl::StartsWith(TextOf(error), "ERR max number of clients");
}

void Exchange::Add(const Commands& commands, size_t command, bool asking) {
  if (asking) AppendCommand({"ASKING"}, text_);
  const absl::string_view text = commands.text(command);
  text_.append(text.data(), text.size());
  due_.push_back({command, commands.replies(command) + (asking ? 1 : 0),
                  commands.reply_bytes(command), text_.size()});
}

void Exchange::Start(const Access& access, Deadline deadline) {
  if (due_.empty()) return;
  last_heard_ = Clock::now();
  connection_ = node_->TakeIdle();
  if (!connection_) {
    if (const absl::Status status = Connect(access, deadline); !status.ok()) return Fail(status);
  }
  // The login is sent alone, because commands that followed a refused one would run as the default
  // user.
  unsent_ = login_;
  if (login_.empty()) Release();
}

absl::Status Exchange::Connect(const Access& access, Deadline deadline) {
  if (access.credentials) {
    TBE_ASSIGN_OR_RETURN(const std::string password, access.credentials->CurrentPassword());
    AppendCommand({"AUTH", access.credentials->user, password}, login_);
  }
  TBE_ASSIGN_OR_RETURN(connection_, Connection::Open(node_->endpoint(), access.tls.get(),
                                                     node_->failures(), deadline));
  return absl::OkStatus();
}

void Exchange::Release() {
  constexpr int64_t kMostAwaitedBytes = 512 << 10;
  const size_t begin = released_ == 0 ? 0 : due_[released_ - 1].text_end - unsent_.size();
  for (; released_ < due_.size(); ++released_) {
    const int64_t bytes = awaited_bytes_ + due_[released_].reply_bytes;
    if (bytes > kMostAwaitedBytes && released_ > answered_) break;
    awaited_bytes_ = bytes;
  }
  unsent_ = {text_.data() + begin, due_[released_ - 1].text_end - begin};
}

void Exchange::Fail(const absl::Status& why) {
  status_ = Within(why, "node ", node_->endpoint().ToString());
  if (absl::IsDeadlineExceeded(why) && connection_ && connection_->is_in_handshake()) {
    status_ = {why.code(), absl::StrCat(status_.message(), ". Check that its port has TLS")};
  }
  connection_.reset();
  // The first code is that of a refusal, and the second that of a password's or a certificate's
  // file that cannot be used.
  if (absl::IsPermissionDenied(why) || absl::IsInvalidArgument(why)) return node_->LoginFailed();
  node_->Failed();
}

void Exchange::AppendUnanswered(std::vector<size_t>& commands) const {
  for (size_t i = answered_; i < due_.size(); ++i) commands.push_back(due_[i].command);
}

absl::Status Exchange::Take(Reply reply, TakeReply take) {
  if (!login_.empty()) {
    if (reply->type == REDIS_REPLY_ERROR) return LoginError(*reply);
    unsent_ = {};
    login_.clear();
    return absl::OkStatus();
  }
  if (answered_ == released_) return absl::UnavailableError("it sent a reply to no command");
  if (reply_ == nullptr || reply_->type != REDIS_REPLY_ERROR) reply_ = std::move(reply);
  if (--due_[answered_].replies != 0) return absl::OkStatus();
  awaited_bytes_ -= due_[answered_].reply_bytes;
  take(due_[answered_++].command, *node_, std::move(reply_));
  return absl::OkStatus();
}

absl::Status Exchange::Handle(int events, TakeReply take) {
  if ((events & ~POLLOUT) != 0) {
    last_heard_ = Clock::now();
    TBE_RETURN_IF_ERROR(
        connection_->Receive([&](Reply reply) { return Take(std::move(reply), take); }));
  }
  if (answered_ == due_.size()) {
    // A server that turns a client away answers before it has read everything. Such a connection is
    // not reused.
    if (!connection_->HasToSend(unsent_)) node_->Succeeded(*std::move(connection_));
    connection_.reset();
    return absl::OkStatus();
  }
  if (login_.empty()) Release();
  return connection_->HasToSend(unsent_) ? connection_->Send(unsent_) : absl::OkStatus();
}

absl::Status Exchange::Advance(absl::Span<Exchange> exchanges, Deadline until, TakeReply take) {
  std::vector<pollfd> sockets;
  std::vector<Exchange*> running;
  Deadline check_at = NextCancelCheck(until);
  do {
    sockets.clear();
    running.clear();
    for (Exchange& exchange : exchanges) {
      if (!exchange.is_running()) continue;
      const int16_t events =
          exchange.connection_->HasToSend(exchange.unsent_) ? POLLIN | POLLOUT : POLLIN;
      sockets.push_back({exchange.connection_->socket(), events, 0});
      running.push_back(&exchange);
    }
    if (running.empty()) break;
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(check_at - Clock::now());
    const int ready = poll(sockets.data(), sockets.size(), std::max<int64_t>(left.count(), 0));
    // A busy exchange can be cancelled too. A short one ends first, and so keeps its connection.
    if (ready <= 0 || Clock::now() >= check_at) {
      TBE_RETURN_IF_ERROR(CheckCancelled());
      check_at = NextCancelCheck(until);
    }
    if (ready <= 0) continue;
    for (size_t i = 0; i < running.size(); ++i) {
      if (sockets[i].revents == 0) continue;
      const absl::Status status = running[i]->Handle(sockets[i].revents, take);
      if (!status.ok()) running[i]->Fail(status);
    }
  } while (Clock::now() < until);
  return absl::OkStatus();
}

}  // namespace tbe::valkey
