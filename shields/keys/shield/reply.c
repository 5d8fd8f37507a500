#include "reply.h"

#include <openssl/crypto.h>
#include <openssl/err.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "../keys.h"

int reply_with(struct reply reply, const void *bytes, size_t size) {
  if (size > reply.room)
    return refuse(reply, KEYS_BAD_ARGUMENT, "the reply needs %zu bytes of room", size);
  if (size > 0)
    memcpy(reply.bytes, bytes, size);
  *reply.written = size;
  return KEYS_OK;
}

int reply_with_der(struct reply reply, unsigned char *der, int size) {
  int status = size > 0 ? reply_with(reply, der, size) : library_failure(reply, "encode the reply");
  OPENSSL_free(der);
  return status;
}

int refuse(struct reply reply, int status, const char *format, ...) {
  char reason[512];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(reason, sizeof reason, format, arguments);
  va_end(arguments);
  reply_with(reply, reason, strnlen(reason, reply.room));
  ERR_clear_error();
  return status;
}

int library_failure(struct reply reply, const char *doing) {
  const char *cause = ERR_reason_error_string(ERR_peek_error());
  return refuse(reply, KEYS_FAILED, "OpenSSL cannot %s: %s", doing, cause ? cause : "it gives no reason");
}
