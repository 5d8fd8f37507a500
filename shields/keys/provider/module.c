// The entry point of the provider as a module, which OpenSSL's configuration loads.
#include "provider.h"

__attribute__((visibility("default"))) int OSSL_provider_init(const OSSL_CORE_HANDLE *core, const OSSL_DISPATCH *in,
                                                              const OSSL_DISPATCH **out, void **context) {
  return occlum_keys_init(core, in, out, context);
}
