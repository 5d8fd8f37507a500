/* AES-128 from PyCryptodome, in CTR and GCM mode. Functions that return an int give 0, or PyCryptodome's error. */
#include <occlum/shield.h>

SHIELD(ciphers);
SHIELD_INBOX(65536);

enum { CIPHER_GCM = 1, CIPHER_IN_SOFTWARE = 2 };

struct cipher;

/* The counter is the 32 bits after the nonce. In CTR mode it starts at 0. */
int cipher_new(int flags, IN(16) const uint8_t *key, IN(12) const uint8_t *nonce, HANDLE(struct cipher) * made);

/* In GCM mode the length is a multiple of 16. */
int cipher_encrypt(HANDLE(struct cipher) cipher, IN(length) const uint8_t *plain, OUT(length) uint8_t *encrypted,
                   size_t length);

/* The tag of all that GCM has encrypted. */
int cipher_tag(HANDLE(struct cipher) cipher, OUT(16) uint8_t *tag);

void cipher_free(FREES(struct cipher) cipher);
