#include "valkey/client/connection.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <future>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "tbe/internal/util/affinity.h"
#include "tbe/status_macros.h"

namespace tbe::valkey {
namespace {

using Hosts = absl::StatusOr<std::vector<std::string>>;

Hosts NumericHosts(const std::string& host, int flags) {
  addrinfo hints = {};
  hints.ai_flags = flags;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &found); error != 0) {
    return absl::UnavailableError(absl::StrCat("cannot resolve its name: ", gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  std::vector<std::string> hosts;
  for (; found != nullptr; found = found->ai_next) {
    char text[NI_MAXHOST] = {};
    getnameinfo(found->ai_addr, found->ai_addrlen, text, sizeof text, nullptr, 0, NI_NUMERICHOST);
    hosts.emplace_back(text);
  }
  return hosts;
}

// Returns the numeric addresses of `host`. The system's resolver takes no deadline, so it runs on a
// thread that can be abandoned.
Hosts Resolve(const std::string& host, Deadline deadline) {
  if (Hosts hosts = NumericHosts(host, AI_NUMERICHOST); hosts.ok()) return hosts;
  std::packaged_task<Hosts()> task([host] { return NumericHosts(host, 0); });
  std::future<Hosts> hosts = task.get_future();
  StartThread(std::move(task)).detach();
  while (hosts.wait_until(NextCancelCheck(deadline)) != std::future_status::ready) {
    TBE_RETURN_IF_ERROR(CheckCancelled());
    if (Clock::now() >= deadline) {
      return absl::UnavailableError("its name was not resolved in time");
    }
  }
  return hosts.get();
}

}  // namespace

absl::StatusOr<Connection> Connection::Open(const Endpoint& server, TlsContext* tls,
                                            unsigned attempt, Deadline deadline) {
  std::optional<TlsSession> session;
  if (tls != nullptr) {
    TBE_ASSIGN_OR_RETURN(session, tls->NewSession(server.host));
  }
  TBE_ASSIGN_OR_RETURN(const std::vector<std::string> hosts, Resolve(server.host, deadline));
  Connection connection(redisConnectNonBlock(hosts[attempt % hosts.size()].c_str(), server.port));
  redisContext* context = connection.context_.get();
  if (context == nullptr) return absl::UnavailableError("out of memory");
  if (context->err != 0 || redisEnableKeepAlive(context) != REDIS_OK) {
    return absl::UnavailableError(context->errstr);
  }
  const int on = 1;
  if (fcntl(context->fd, F_SETFD, FD_CLOEXEC) != 0 ||
      setsockopt(context->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0) {
    return absl::UnavailableError(std::generic_category().message(errno));
  }
  // The parser allocates for as many elements as a reply announces, so that count is limited.
  context->reader->maxelements = 1 << 20;
  connection.tls_ = std::move(session);
  return connection;
}

absl::Status Connection::Broken(absl::string_view how) const {
  const bool may_need_tls = !tls_ && !has_replied_;
  return absl::UnavailableError(
      absl::StrCat(how, may_need_tls ? ". If it requires TLS, use rediss:// in the address" : ""));
}

absl::Status Connection::UnlessItWouldBlock(int error) const {
  if (error == EAGAIN || error == EINTR) return absl::OkStatus();
  const std::string message = std::generic_category().message(error);
  return error == ECONNRESET || error == EPIPE ? Broken(message) : absl::UnavailableError(message);
}

// This does not use redisBufferWrite, which raises SIGPIPE once the server has gone.
absl::Status Connection::SendOnSocket(absl::string_view& bytes) const {
  const ssize_t sent = send(socket(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  if (sent < 0) return UnlessItWouldBlock(errno);
  bytes.remove_prefix(sent);
  return absl::OkStatus();
}

absl::Status Connection::Send(absl::string_view& bytes) {
  if (!tls_) return SendOnSocket(bytes);
  TBE_RETURN_IF_ERROR(tls_->Encrypt(bytes));
  absl::string_view rest = tls_->outgoing();
  TBE_RETURN_IF_ERROR(SendOnSocket(rest));
  tls_->Sent(tls_->outgoing().size() - rest.size());
  return absl::OkStatus();
}

absl::Status Connection::Receive(absl::FunctionRef<absl::Status(Reply)> take) {
  char buffer[32 << 10];
  const ssize_t bytes = recv(socket(), buffer, sizeof buffer, 0);
  if (bytes < 0) return UnlessItWouldBlock(errno);
  if (bytes == 0) return Broken("it closed the connection");
  const absl::string_view arrived(buffer, bytes);
  if (!tls_) return Parse(arrived, take);
  std::string plain;
  absl::Status decrypted = tls_->Decrypt(arrived, plain);
  TBE_RETURN_IF_ERROR(Parse(plain, take));  // A server's last reply may say why it has closed.
  return decrypted;
}

absl::Status Connection::Parse(absl::string_view bytes,
                               absl::FunctionRef<absl::Status(Reply)> take) {
  // The parser moves its whole buffer after each KiB that it has parsed, so it is fed little at a
  // time.
  constexpr size_t kPiece = 2048;
  redisReader* reader = context_->reader;
  for (size_t fed = 0; fed < bytes.size(); fed += kPiece) {
    redisReaderFeed(reader, bytes.data() + fed, std::min(kPiece, bytes.size() - fed));
    void* reply = nullptr;
    while (redisReaderGetReply(reader, &reply) == REDIS_OK && reply != nullptr) {
      has_replied_ = true;
      TBE_RETURN_IF_ERROR(take(Reply(static_cast<redisReply*>(reply))));
    }
    if (reader->err != 0) {
      return Broken(absl::StrCat("its reply is not understood: ", reader->errstr));
    }
  }
  return absl::OkStatus();
}

}  // namespace tbe::valkey
