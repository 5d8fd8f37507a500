#include "provider.h"

#include <openssl/err.h>
#include <openssl/params.h>

int occlum_keys_fail(const char *reason) {
  ERR_raise_data(ERR_LIB_PROV, ERR_R_OPERATION_FAIL, "%s", reason);
  return 0;
}

bool occlum_keys_succeeded(int error, const struct answer *answer) {
  if (error)
    return occlum_keys_fail(why_unreachable(error));
  if (answer->status != KEYS_OK)
    ERR_raise_data(ERR_LIB_PROV, ERR_R_OPERATION_FAIL, "%.*s", (int)answer->size, answer->bytes);
  return answer->status == KEYS_OK;
}

static const OSSL_ALGORITHM *query(void *, int operation, int *no_cache) {
  *no_cache = 0;
  switch (operation) {
  case OSSL_OP_DECODER:
    return occlum_keys_decoders;
  case OSSL_OP_KEYMGMT:
    return occlum_keys_managers;
  case OSSL_OP_SIGNATURE:
    return occlum_keys_signatures;
  default:
    return NULL;
  }
}

static int get_params(void *, OSSL_PARAM params[]) {
  OSSL_PARAM *name = OSSL_PARAM_locate(params, OSSL_PROV_PARAM_NAME);
  OSSL_PARAM *status = OSSL_PARAM_locate(params, OSSL_PROV_PARAM_STATUS);
  return (!name || OSSL_PARAM_set_utf8_ptr(name, "Occlum's keys shield")) && (!status || OSSL_PARAM_set_int(status, 1));
}

int occlum_keys_init(const OSSL_CORE_HANDLE *core, const OSSL_DISPATCH *in, const OSSL_DISPATCH **out, void **context) {
  static const OSSL_DISPATCH functions[] = {
      FUNCTION(PROVIDER_QUERY_OPERATION, query),
      FUNCTION(PROVIDER_GET_PARAMS, get_params),
      FUNCTION(PROVIDER_TEARDOWN, OSSL_LIB_CTX_free),
      {0, NULL},
  };
  *out = functions;
  *context = OSSL_LIB_CTX_new_from_dispatch(core, in);
  return *context != NULL;
}
