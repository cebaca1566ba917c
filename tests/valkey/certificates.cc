#include "tests/valkey/certificates.h"

#include <openssl/ec.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <utility>

// OpenSSL is not built with ThreadSanitizer, which therefore cannot see its atomic operations, and
// would report races in the memory that they guard.
extern "C" const char* __tsan_default_suppressions() {  // NOLINT(bugprone-reserved-identifier)
  return "called_from_lib:libcrypto.so\ncalled_from_lib:libssl.so\n";
}

namespace tbe::test {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

void Require(bool holds) {
  if (!holds) throw std::runtime_error("cannot make a certificate");
}

Owned<EVP_PKEY> NewKey() {
  const Owned<EVP_PKEY_CTX> context(EVP_PKEY_CTX_new_id(EVP_PKEY_EC, nullptr), EVP_PKEY_CTX_free);
  EVP_PKEY* key = nullptr;
  Require(EVP_PKEY_keygen_init(context.get()) == 1 &&
          EVP_PKEY_CTX_set_ec_paramgen_curve_nid(context.get(), NID_X9_62_prime256v1) == 1 &&
          EVP_PKEY_keygen(context.get(), &key) == 1);
  return {key, EVP_PKEY_free};
}

void AddExtension(X509* certificate, int kind, const std::string& value) {
  const Owned<X509_EXTENSION> extension(X509V3_EXT_nconf_nid(nullptr, nullptr, kind, value.c_str()),
                                        X509_EXTENSION_free);
  Require(extension != nullptr && X509_add_ext(certificate, extension.get(), -1) == 1);
}

Owned<BIO> CreateFile(const std::string& path) {
  return {BIO_new_file(path.c_str(), "w"), BIO_free_all};
}

}  // namespace

ScopedVariable::ScopedVariable(const char* name, const std::string& value) : name_(name) {
  if (const char* before = std::getenv(name)) before_ = before;
  setenv(name, value.c_str(), 1);
}

ScopedVariable::~ScopedVariable() {
  before_ ? setenv(name_, before_->c_str(), 1) : unsetenv(name_);
}

struct Authority::Signer {
  Owned<X509> certificate;
  Owned<EVP_PKEY> key;
};

Authority::Authority() : folder_(std::filesystem::temp_directory_path() / "tbe-tls-XXXXXX") {
  // As in the client, OpenSSL is to outlast any thread at the process's exit.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  Require(mkdtemp(folder_.data()) != nullptr);
  own_ = Issue("");
}

Authority::~Authority() {
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

// The first certificate is the authority's own, which it signs itself.
Identity Authority::Issue(const std::string& names, int days, const std::string& passphrase) {
  constexpr int kDay = 24 * 60 * 60;
  const std::string path = folder_ + "/" + std::to_string(++issued_);
  const std::string subject = path.substr(path.rfind("tbe-tls-"));
  Signer made = {{X509_new(), X509_free}, NewKey()};
  X509* certificate = made.certificate.get();
  const Signer& signer = signer_ != nullptr ? *signer_ : made;
  X509_set_version(certificate, 2);
  ASN1_INTEGER_set(X509_get_serialNumber(certificate), issued_);
  X509_gmtime_adj(X509_getm_notBefore(certificate), int64_t{days - 2} * kDay);
  X509_gmtime_adj(X509_getm_notAfter(certificate), int64_t{days} * kDay);
  X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "O", MBSTRING_ASC,
                             reinterpret_cast<const unsigned char*>(subject.c_str()), -1, -1, 0);
  X509_set_issuer_name(certificate, X509_get_subject_name(signer.certificate.get()));
  X509_set_pubkey(certificate, made.key.get());
  if (signer_ == nullptr) {
    AddExtension(certificate, NID_basic_constraints, "critical,CA:TRUE");
  } else {
    AddExtension(certificate, NID_subject_alt_name, names);
  }
  Require(X509_sign(certificate, signer.key.get(), EVP_sha256()) > 0);

  Identity identity = {path + ".crt", path + ".key"};
  Require(PEM_write_bio_X509(CreateFile(identity.certificate).get(), certificate) == 1);
  Require(PEM_write_bio_PrivateKey(CreateFile(identity.key).get(), made.key.get(),
                                   passphrase.empty() ? nullptr : EVP_aes_128_cbc(), nullptr, 0,
                                   nullptr, const_cast<char*>(passphrase.c_str())) == 1);
  if (signer_ == nullptr) signer_ = std::make_unique<Signer>(std::move(made));
  return identity;
}

std::vector<std::string> Authority::ServerFlags(const Identity& identity) const {
  return {"--tls-cert-file",    identity.certificate, "--tls-key-file",     identity.key,
          "--tls-ca-cert-file", certificate(),        "--tls-auth-clients", "optional"};
}

}  // namespace tbe::test
