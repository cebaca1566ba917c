// This file declares the client's use of TLS, which OpenSSL provides.
//
// OpenSSL never sees a socket here. It only turns bytes into other bytes, and Connection sends and
// receives those. So nothing blocks, and a closed connection cannot raise SIGPIPE, as it would in
// OpenSSL's own writes.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "valkey/client/settings.h"

// These are OpenSSL's SSL and SSL_CTX. Only tls.cc includes its headers.
struct ssl_st;
struct ssl_ctx_st;

namespace tbe::valkey {

struct FreeTls {
  void operator()(ssl_st* session) const;
  void operator()(ssl_ctx_st* context) const;
};

// A TlsSession encrypts and decrypts the bytes of one connection. It encrypts nothing until it has
// verified the server's certificate, so no password or command can reach any other server.
//
// After an error it must be discarded. The error is PermissionDenied if either side has refused the
// other's certificate, and otherwise Unavailable. One thread at a time may use it.
class TlsSession {
 public:
  // Returns whether the handshake has ended, and the server is the one that it should be.
  bool is_verified() const { return is_verified_; }

  // Takes bytes that have arrived from the server, and appends what they decrypt to to `plain`.
  // It may append some even if it returns an error.
  absl::Status Decrypt(absl::string_view arrived, std::string& plain);

  // Encrypts some of `plain` into outgoing(), and removes that from the front of `plain`. It takes
  // nothing before the server is verified, or while much is waiting to be sent.
  absl::Status Encrypt(absl::string_view& plain);

  // Returns the bytes that are to be sent to the server. The caller reports with Sent how many of
  // them have gone.
  absl::string_view outgoing() const { return outgoing_; }
  void Sent(size_t bytes) { outgoing_.erase(0, bytes); }

 private:
  friend class TlsContext;

  TlsSession(const TlsSettings& settings, std::string host)
      : settings_(&settings), host_(std::move(host)) {}

  absl::Status ShakeHands();
  absl::Status CheckName() const;

  // Ends a call of OpenSSL that has returned `result`, by collecting what it has to send, or its
  // error. A call that only needs more bytes from the server has not failed.
  absl::Status Finish(int result);
  absl::Status Failure() const;

  const TlsSettings* settings_;
  std::string host_;
  std::unique_ptr<ssl_st, FreeTls> ssl_;
  bool is_verified_ = false;
  std::string outgoing_;
};

// A TlsContext holds the certificates that the connections to one cluster share. Any number of
// threads of one process may use it. Its sessions must not be used after it is destroyed.
class TlsContext {
 public:
  explicit TlsContext(TlsSettings settings) : settings_(std::move(settings)) {}

  // Begins a handshake with the node at `host`. It first loads the files of the settings, if they
  // have changed since the last call. A file that cannot be used is InvalidArgument.
  absl::StatusOr<TlsSession> NewSession(const std::string& host);

 private:
  const TlsSettings settings_;
  std::mutex mutex_;
  std::unique_ptr<ssl_ctx_st, FreeTls> context_;  // Guarded by mutex_.
  std::string loaded_;  // This is the content of the files in `context_`. Guarded by mutex_.
};

}  // namespace tbe::valkey
