// Turns the provider on in a program that is linked with `-locclum-keys -Wl,-u,occlum_keys`, with no configuration.
#include <openssl/err.h>
#include <openssl/provider.h>

#include "provider.h"

__attribute__((constructor)) void occlum_keys(void) {
  // The default provider stays, and keeps the keys that are not the shield's, such as those of the key exchange.
  if (OSSL_PROVIDER_add_builtin(NULL, PROVIDER_NAME, occlum_keys_init) &&
      OSSL_PROVIDER_try_load(NULL, PROVIDER_NAME, 1) && EVP_set_default_properties(NULL, "?provider!=" PROVIDER_NAME))
    return;
  fputs("occlum-keys: OpenSSL cannot load the provider, so handle files will not work\n", stderr);
  ERR_print_errors_fp(stderr);
}
