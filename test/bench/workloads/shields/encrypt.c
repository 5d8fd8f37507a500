/* encrypt COUNT ctr | gcm  aes-ni | software   encrypts 16 KiB at a time
 *
 * Each output is the next input, so the last one, which is printed in hex with GCM's tag, depends on every call. */
#include "../timing.h"
#include "ciphers.h"

/* An even number, so that the timed calls start from the buffer that the last one wrote. */
enum { WARM_UP = 20, SIZE = 16 << 10 };

static _Alignas(64) uint8_t buffers[2][SIZE];
static struct cipher *cipher;

static void encrypt_once(long index) {
  CHECK(cipher_encrypt(cipher, buffers[index % 2], buffers[(index + 1) % 2], SIZE) == 0);
}

static void print_hex(const uint8_t *bytes, size_t length) {
  for (size_t index = 0; index < length; index++)
    printf("%02x", bytes[index]);
  putchar('\n');
}

int main(int argc, char **argv) {
  CHECK(argc == 4);
  long count = atol(argv[1]);
  int flags = (strcmp(argv[2], "gcm") ? 0 : CIPHER_GCM) | (strcmp(argv[3], "software") ? 0 : CIPHER_IN_SOFTWARE);
  CHECK(cipher_new(flags, (const uint8_t *)"sixteen byte key", (const uint8_t *)"any nonce...", &cipher) == 0);
  repeat(encrypt_once, WARM_UP);
  long nanoseconds = repeat(encrypt_once, count);

  print_hex(buffers[count % 2], SIZE);
  if (flags & CIPHER_GCM) {
    uint8_t tag[16];
    CHECK(cipher_tag(cipher, tag) == 0);
    print_hex(tag, sizeof tag);
  }
  cipher_free(cipher);
  printf("%ld\n", nanoseconds);
}
