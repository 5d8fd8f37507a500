// A static program with the provider linked in. It signs its input with the key in a file.
#include "../support/check.h"

#include <openssl/pem.h>

int main(int, char **words) {
  EVP_PKEY *key = PEM_read_PrivateKey(fopen(words[1], "r"), NULL, NULL, NULL);
  CHECK(key);
  unsigned char message[256], signature[256];
  size_t length = fread(message, 1, sizeof message, stdin), size = sizeof signature;
  EVP_MD_CTX *context = EVP_MD_CTX_new();
  CHECK(EVP_DigestSignInit(context, NULL, EVP_sha256(), NULL, key) == 1);
  CHECK(EVP_DigestSign(context, signature, &size, message, length) == 1);
  fwrite(signature, 1, size, stdout);
  // Keys of the same algorithm are still the default provider's to make.
  CHECK(EVP_EC_gen("P-256"));
}
