/* encrypt MIB file | memory   encrypts as mcrypt does by default, with libmcrypt's Rijndael-128 in CBC mode
 *
 * `file` reads what `files MIB write` has made, and writes another file. `memory` does the same without the I/O. */
#include "timing.h"
#include <fcntl.h>

void *mcrypt_module_open(const char *algorithm, const char *, const char *mode, const char *);
int mcrypt_generic_init(void *cipher, void *key, int key_length, void *first_block);
int mcrypt_generic(void *cipher, void *bytes, int length);

static char buffer[64 << 10];
static void *cipher;
static int input = -1, output = -1;

static void encrypt_mib(long index) {
  (void)index;
  for (size_t done = 0; done < 1 << 20; done += sizeof buffer) {
    CHECK(input < 0 || read(input, buffer, sizeof buffer) == sizeof buffer);
    CHECK(mcrypt_generic(cipher, buffer, sizeof buffer) == 0);
    CHECK(output < 0 || write(output, buffer, sizeof buffer) == sizeof buffer);
  }
}

int main(int argc, char **argv) {
  static char key[32] = "any key", first_block[16];
  CHECK(argc == 3 && (cipher = mcrypt_module_open("rijndael-128", NULL, "cbc", NULL)));
  CHECK(mcrypt_generic_init(cipher, key, sizeof key, first_block) >= 0);
  if (strcmp(argv[2], "file") == 0)
    CHECK((input = open("large", O_RDONLY)) >= 0 && (output = creat("large.nc", 0600)) >= 0);
  printf("%ld\n", repeat(encrypt_mib, atol(argv[1])));
}
