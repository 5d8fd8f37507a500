// The interface of the keys shield, which holds private keys and signs TLS handshakes with them. docs/guide/keys.md
// describes it. No function gives out a private key, or signs a digest or any bytes of the caller's choice.
#ifndef OCCLUM_KEYS_H
#define OCCLUM_KEYS_H

#include <occlum/shield.h>

SHIELD(keys);
SHIELD_INBOX(278528);

enum {
  KEYS_MAX_NAME = 64,
  // The bytes of a list of hosts, with its NUL.
  KEYS_MAX_HOSTS = 12 << 10,
  // A TLS 1.2 client signs the whole handshake so far, with both chains of certificates.
  KEYS_MAX_MESSAGE = 256 << 10,
  // Room for any signature or public key, and for the reason of any refusal.
  KEYS_SHORT_REPLY = 1280,
  // Room for any reply.
  KEYS_LONG_REPLY = 256 << 10,
};

enum keys_status {
  KEYS_OK,
  KEYS_BAD_ARGUMENT,
  KEYS_NO_KEY,
  KEYS_EXISTS,
  KEYS_NOT_A_HANDSHAKE,
  KEYS_FORBIDDEN,
  KEYS_TOO_FAST,
  KEYS_FAILED,
};

// Each function returns a status. With any but KEYS_OK, the reply is the reason, for the user, with no NUL.
#define KEYS_REPLY OUT(room, written) void *reply, size_t room, size_t *written

// Replies with the SubjectPublicKeyInfo, in DER.
int keys_public(STRING const char *name, KEYS_REPLY);

// Hashes and signs a message that has the form of a handshake's. `scheme` is a SignatureScheme of TLS.
int keys_sign(STRING const char *name, int scheme, IN(length) const void *message, size_t length, KEYS_REPLY);

// The rest is for the user whom the policy names as the manager. `hosts` has names and addresses, with spaces between.

// Makes a key, on the volume unless it is `ephemeral`. It never replaces one. The reply is empty.
int keys_generate(STRING const char *name, STRING const char *type, int ephemeral, KEYS_REPLY);

// Replies with a request for a certificate, in DER.
int keys_request(STRING const char *name, STRING const char *hosts, KEYS_REPLY);

// Replies with an attested certificate, in DER. The key must be ephemeral.
int keys_attest(STRING const char *name, STRING const char *hosts, int days, KEYS_REPLY);

// Replies with a table of the keys and their counters, as text.
int keys_list(KEYS_REPLY);

#endif
