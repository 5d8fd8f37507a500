/* Puts PyCryptodome's C modules together as its Python code does: a block cipher, a counter over it, and GHASH. */
#include "ciphers.h"
#include <endian.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK = 16, NONCE = 12, ERR_MEMORY = 2 };

/* PyCryptodome declares these only in Python. */
typedef int StartAes(const uint8_t *key, size_t length, void **aes);
typedef int ExpandGhash(const uint8_t *key, void **expanded);
typedef int Ghash(uint8_t *next, const uint8_t *blocks, size_t length, const uint8_t *last, void *expanded);
typedef int Stop(void *state);
StartAes AESNI_start_operation, AES_start_operation;
ExpandGhash ghash_expand_clmul, ghash_expand_portable;
Ghash ghash_clmul, ghash_portable;
Stop AESNI_stop_operation, AES_stop_operation, CTR_stop_operation, ghash_destroy_clmul, ghash_destroy_portable;
int CTR_start_operation(void *aes, uint8_t *first, size_t length, size_t prefix, unsigned width, unsigned little_endian,
                        void **counter);
int CTR_encrypt(void *counter, const uint8_t *in, uint8_t *out, size_t length);

static const struct modules {
  StartAes *start_aes;
  Stop *stop_aes;
  ExpandGhash *expand_ghash;
  Ghash *ghash;
  Stop *stop_ghash;
} HARDWARE = {AESNI_start_operation, AESNI_stop_operation, ghash_expand_clmul, ghash_clmul, ghash_destroy_clmul},
  SOFTWARE = {AES_start_operation, AES_stop_operation, ghash_expand_portable, ghash_portable, ghash_destroy_portable};

struct cipher {
  const struct modules *modules;
  void *counter;
  /* The rest is GCM's. */
  void *ghash_key;
  uint8_t hash[BLOCK], tag_mask[BLOCK];
  uint64_t length;
};

static int start_counter(const struct modules *modules, const uint8_t *key, uint8_t *first, void **counter) {
  void *aes;
  int error = modules->start_aes(key, BLOCK, &aes);
  if (!error && (error = CTR_start_operation(aes, first, BLOCK, NONCE, BLOCK - NONCE, 0, counter)))
    modules->stop_aes(aes);
  return error;
}

/* GHASH's key is the encryption of zeros, and the counter's first block masks the tag. */
static int start_gcm(struct cipher *cipher, const uint8_t *key) {
  uint8_t zeros[BLOCK] = {0}, ghash_key[BLOCK];
  void *from_zero;
  int error = start_counter(cipher->modules, key, zeros, &from_zero);
  if (error)
    return error;
  error = CTR_encrypt(from_zero, zeros, ghash_key, BLOCK);
  CTR_stop_operation(from_zero);
  if (!error)
    error = cipher->modules->expand_ghash(ghash_key, &cipher->ghash_key);
  return error ? error : CTR_encrypt(cipher->counter, zeros, cipher->tag_mask, BLOCK);
}

int cipher_new(int flags, const uint8_t *key, const uint8_t *nonce, struct cipher **made) {
  struct cipher *cipher = calloc(1, sizeof *cipher);
  if (!cipher)
    return ERR_MEMORY;
  cipher->modules = flags & CIPHER_IN_SOFTWARE ? &SOFTWARE : &HARDWARE;
  uint8_t first[BLOCK] = {[BLOCK - 1] = flags & CIPHER_GCM ? 1 : 0};
  memcpy(first, nonce, NONCE);
  int error = start_counter(cipher->modules, key, first, &cipher->counter);
  if (!error && flags & CIPHER_GCM)
    error = start_gcm(cipher, key);
  if (error)
    cipher_free(cipher);
  else
    *made = cipher;
  return error;
}

int cipher_encrypt(struct cipher *cipher, const uint8_t *plain, uint8_t *encrypted, size_t length) {
  int error = CTR_encrypt(cipher->counter, plain, encrypted, length);
  if (error || !cipher->ghash_key)
    return error;
  cipher->length += length;
  return cipher->modules->ghash(cipher->hash, encrypted, length, cipher->hash, cipher->ghash_key);
}

int cipher_tag(struct cipher *cipher, uint8_t *tag) {
  const uint64_t bits[2] = {0, htobe64(8 * cipher->length)};
  int error = cipher->modules->ghash(tag, (const uint8_t *)bits, BLOCK, cipher->hash, cipher->ghash_key);
  for (int index = 0; index < BLOCK; index++)
    tag[index] ^= cipher->tag_mask[index];
  return error;
}

void cipher_free(struct cipher *cipher) {
  if (!cipher)
    return;
  if (cipher->counter)
    CTR_stop_operation(cipher->counter);
  if (cipher->ghash_key)
    cipher->modules->stop_ghash(cipher->ghash_key);
  free(cipher);
}
