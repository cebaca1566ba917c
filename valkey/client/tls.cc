#include "valkey/client/tls.h"

#if !__has_include(<openssl/ssl.h>)
#error "The client of a cluster needs OpenSSL: install libssl-dev or openssl-devel."
#endif

#include <arpa/inet.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <algorithm>
#include <cstdint>
#include <new>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "tbe/internal/util/fork.h"
#include "tbe/status_macros.h"

namespace tbe::valkey {
namespace {

using Context = std::unique_ptr<SSL_CTX, FreeTls>;

// Every use of OpenSSL happens within an OpenSslScope. It makes a fork wait, because the child
// could otherwise inherit one of OpenSSL's locks in the locked state. It also empties the thread's
// queue of errors before and after, because the program may use the same OpenSSL.
class OpenSslScope {
 public:
  OpenSslScope() {
    // OpenSSL must not free its state at the process's exit, when an engine's thread may still be
    // using it. A private copy must not read its configuration either, which it would look for in
    // a folder of the machine that built it.
#ifdef TBE_PRIVATE_OPENSSL
    constexpr uint64_t kOptions = OPENSSL_INIT_NO_ATEXIT | OPENSSL_INIT_NO_LOAD_CONFIG;
#else
    constexpr uint64_t kOptions = OPENSSL_INIT_NO_ATEXIT;
#endif
    [[maybe_unused]] static const int initialized = OPENSSL_init_ssl(kOptions, nullptr);
    ERR_clear_error();
  }
  ~OpenSslScope() { ERR_clear_error(); }

 private:
  const ForkGuard no_fork_;
};

// Returns OpenSSL's words for the first error in this thread's queue.
const char* Reason() {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  return reason != nullptr ? reason : "no reason is known";
}

// Returns `host` as a certificate spells it. That is without the last dot of a full name, and
// without the zone of an IPv6 address.
std::string CertifiedForm(absl::string_view host) {
  return std::string(absl::StripSuffix(host.substr(0, host.find('%')), "."));
}

bool IsNumeric(const std::string& host) {
  in_addr ignored = {};
  return absl::StrContains(host, ':') || inet_pton(AF_INET, host.c_str(), &ignored) == 1;
}

bool IsValidFor(X509* certificate, absl::string_view host) {
  const std::string name = CertifiedForm(host);
  if (IsNumeric(name)) return X509_check_ip_asc(certificate, name.c_str(), 0) == 1;
  // OpenSSL would take a name that begins with a dot for any host in that domain.
  return !absl::StartsWith(name, ".") &&
         X509_check_host(certificate, name.data(), name.size(),
                         X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS, nullptr) == 1;
}

// Returns whether a server may have sent this alert because of the client's certificate.
bool IsAboutCertificate(int alert) {
  switch (alert) {
    case SSL_AD_HANDSHAKE_FAILURE:  // TLS 1.2 has no alert of its own for a missing certificate.
    case SSL_AD_CERTIFICATE_REQUIRED:
    case SSL_AD_BAD_CERTIFICATE:
    case SSL_AD_UNSUPPORTED_CERTIFICATE:
    case SSL_AD_CERTIFICATE_REVOKED:
    case SSL_AD_CERTIFICATE_EXPIRED:
    case SSL_AD_CERTIFICATE_UNKNOWN:
    case SSL_AD_UNKNOWN_CA:
    case SSL_AD_ACCESS_DENIED:
    case SSL_AD_DECRYPT_ERROR:
      return true;
    default:
      return false;
  }
}

absl::Status NoCertificateIn(const SettingFile& file) {
  return InvalidArgument(file.label, " has no usable certificate in the PEM format: ", Reason());
}

absl::Status LoadRoots(SSL_CTX* context, const TlsSettings& settings) {
  const std::optional<SettingFile>& file = settings.roots;
  if (file && SSL_CTX_load_verify_locations(context, file->path.c_str(), nullptr) != 1) {
    return NoCertificateIn(*file);
  }
  const std::string& directory = settings.roots_directory;
  if (!directory.empty() &&
      SSL_CTX_load_verify_locations(context, nullptr, directory.c_str()) != 1) {
    return InvalidArgument("the folder in SSL_CERT_DIR cannot be used: ", Reason());
  }
  // This lets a user trust an intermediate authority, or one server, without the root above it.
  X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
  return absl::OkStatus();
}

absl::Status LoadIdentity(SSL_CTX* context, const SettingFile& certificate,
                          const SettingFile& key) {
  // Without this callback, OpenSSL would ask on the terminal for the passphrase of a key.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return -1; });
  // The key comes first, so that one that does not match is told from one that cannot be read.
  if (SSL_CTX_use_PrivateKey_file(context, key.path.c_str(), SSL_FILETYPE_PEM) != 1) {
    return InvalidArgument(key.label, " has no private key in the PEM format without a passphrase");
  }
  if (SSL_CTX_use_certificate_chain_file(context, certificate.path.c_str()) != 1) {
    return NoCertificateIn(certificate);
  }
  if (SSL_CTX_check_private_key(context) == 1) return absl::OkStatus();
  return InvalidArgument("the private key of ", key.label, " does not match the certificate of ",
                         certificate.label);
}

absl::StatusOr<Context> NewContext(const TlsSettings& settings) {
  const OpenSslScope scope;
  Context context(SSL_CTX_new(TLS_client_method()));
  if (context == nullptr) {
    return absl::UnavailableError(absl::StrCat("OpenSSL cannot start: ", Reason()));
  }
  // The system's policy may have set a higher minimum already.
  if (SSL_CTX_get_min_proto_version(context.get()) < TLS1_2_VERSION) {
    SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  }
  // A second handshake could bring another certificate, whose name would not be checked.
  SSL_CTX_set_options(context.get(), SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
  TBE_RETURN_IF_ERROR(LoadRoots(context.get(), settings));
  if (settings.certificate && settings.key) {
    TBE_RETURN_IF_ERROR(LoadIdentity(context.get(), *settings.certificate, *settings.key));
  }
  return context;
}

}  // namespace

void FreeTls::operator()(SSL* session) const {
  const OpenSslScope scope;
  SSL_free(session);
}

void FreeTls::operator()(SSL_CTX* context) const {
  const OpenSslScope scope;
  SSL_CTX_free(context);
}

absl::StatusOr<TlsSession> TlsContext::NewSession(const std::string& host) {
  std::string contents;
  for (const auto* file : {&settings_.roots, &settings_.certificate, &settings_.key}) {
    if (!file->has_value()) continue;
    TBE_ASSIGN_OR_RETURN(const std::string content, (*file)->Read());
    contents += content;
  }
  std::unique_lock lock(mutex_);
  if (context_ == nullptr || contents != loaded_) {
    TBE_ASSIGN_OR_RETURN(context_, NewContext(settings_));
    loaded_ = std::move(contents);
  }
  const OpenSslScope scope;
  TlsSession session(settings_, host);
  session.ssl_.reset(SSL_new(context_.get()));  // The session keeps its context alive.
  lock.unlock();

  SSL* ssl = session.ssl_.get();
  if (ssl == nullptr) throw std::bad_alloc();
  SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  if (SSL_get_rbio(ssl) == nullptr || SSL_get_wbio(ssl) == nullptr) throw std::bad_alloc();
  SSL_set_connect_state(ssl);
  // A proxy in front of several servers picks one by this name, which must not be numeric.
  const std::string& own_name = host == settings_.first_host ? settings_.server_name : host;
  for (const std::string& name : {CertifiedForm(own_name), CertifiedForm(settings_.server_name)}) {
    if (IsNumeric(name)) continue;
    SSL_set_tlsext_host_name(ssl, name.c_str());
    break;
  }
  TBE_RETURN_IF_ERROR(session.ShakeHands());
  return session;
}

absl::Status TlsSession::ShakeHands() {
  const int result = SSL_do_handshake(ssl_.get());
  TBE_RETURN_IF_ERROR(Finish(result));
  if (result != 1) return absl::OkStatus();
  TBE_RETURN_IF_ERROR(CheckName());
  is_verified_ = true;
  return absl::OkStatus();
}

// The handshake has verified who issued the certificate, and this checks whom it is for. Many
// clusters announce their nodes by IP address and give them all a certificate for the cluster's own
// name. OpenSSL's check cannot accept either an address or a name, so it is not used.
absl::Status TlsSession::CheckName() const {
  const std::unique_ptr<X509, void (*)(X509*)> certificate(SSL_get_peer_certificate(ssl_.get()),
                                                           X509_free);
  const std::string& name = settings_->server_name;
  if (certificate != nullptr &&
      (IsValidFor(certificate.get(), host_) || IsValidFor(certificate.get(), name))) {
    return absl::OkStatus();
  }
  return absl::PermissionDeniedError(absl::StrCat(
      "its certificate is not valid for the name ", Quoted(host_),
      name == host_ ? "" : " or " + Quoted(name),
      ". Use a name that the certificate has, in the address or in ", kServerNameVariable));
}

absl::Status TlsSession::Decrypt(absl::string_view arrived, std::string& plain) {
  const OpenSslScope scope;
  const auto size = static_cast<int>(arrived.size());
  if (BIO_write(SSL_get_rbio(ssl_.get()), arrived.data(), size) != size) throw std::bad_alloc();
  if (!is_verified_) TBE_RETURN_IF_ERROR(ShakeHands());
  if (!is_verified_) return absl::OkStatus();
  // This reads all that is whole, because polling the socket would not show what OpenSSL holds.
  char record[SSL3_RT_MAX_PLAIN_LENGTH];
  while (true) {
    const int result = SSL_read(ssl_.get(), record, sizeof record);
    if (result <= 0) return Finish(result);
    plain.append(record, result);
  }
}

absl::Status TlsSession::Encrypt(absl::string_view& plain) {
  constexpr size_t kPieceBytes = 64 << 10;
  if (!is_verified_ || plain.empty() || outgoing_.size() >= kPieceBytes) return absl::OkStatus();
  const OpenSslScope scope;
  const int result =
      SSL_write(ssl_.get(), plain.data(), static_cast<int>(std::min(plain.size(), kPieceBytes)));
  plain.remove_prefix(std::max(result, 0));
  return Finish(result);
}

absl::Status TlsSession::Finish(int result) {
  const int error = SSL_get_error(ssl_.get(), result);
  if (error == SSL_ERROR_ZERO_RETURN) return absl::UnavailableError("it closed the connection");
  if (error != SSL_ERROR_NONE && error != SSL_ERROR_WANT_READ) return Failure();
  BIO* written = SSL_get_wbio(ssl_.get());
  if (const size_t size = BIO_ctrl_pending(written); size > 0) {
    outgoing_.resize(outgoing_.size() + size);
    BIO_read(written, &outgoing_[outgoing_.size() - size], static_cast<int>(size));
  }
  return absl::OkStatus();
}

absl::Status TlsSession::Failure() const {
  if (const auto verdict = SSL_get_verify_result(ssl_.get()); verdict != X509_V_OK) {
    return absl::PermissionDeniedError(
        absl::StrCat("its certificate is not trusted: ", X509_verify_cert_error_string(verdict),
                     ". The trusted authorities are those of ",
                     settings_->roots ? settings_->roots->label : "the folder in SSL_CERT_DIR",
                     ". To trust others, name their file in ", kRootsVariable));
  }
  if (IsAboutCertificate(ERR_GET_REASON(ERR_peek_error()) - SSL_AD_REASON_OFFSET)) {
    return absl::PermissionDeniedError(
        absl::StrCat("it refused the connection (", Reason(), "). ",
                     settings_->certificate ? "Check the client certificate in "
                                            : "If it needs a client certificate, name that in ",
                     kCertificateVariable));
  }
  return absl::UnavailableError(absl::StrCat(
      "TLS failed: ", Reason(), is_verified_ ? "" : ". Check that its port has TLS 1.2 or later"));
}

}  // namespace tbe::valkey
