#include "handshake.h"

#include <openssl/asn1.h>
#include <openssl/err.h>
#include <openssl/ssl3.h>
#include <stdbool.h>
#include <string.h>

enum { PADDING = 64, RANDOMS = 64, NAMED_CURVE = 3, UNCOMPRESSED = 4, HEADER = 4 };

// RFC 8446, 4.4.3: 64 spaces, the context with its NUL, and the transcript's SHA-256 or SHA-384.
static bool is_1_3(const unsigned char *message, size_t length, const char *context) {
  size_t context_size = strlen(context) + 1, start = PADDING + context_size;
  if (length != start + 32 && length != start + 48)
    return false;
  for (size_t i = 0; i < PADDING; i++)
    if (message[i] != ' ')
      return false;
  return memcmp(message + PADDING, context, context_size) == 0;
}

// RFC 8422, 5.4: the two randoms, a named curve, and a point on it.
static bool is_server_1_2(const unsigned char *message, size_t length) {
  static const struct {
    unsigned char group, size;
    bool has_form;
  } curves[] = {
      {23, 65, true},  {24, 97, true},  {25, 133, true}, // P-256, P-384 and P-521
      {26, 65, true},  {27, 97, true},  {28, 129, true}, // Brainpool
      {29, 32, false}, {30, 56, false},                  // X25519 and X448
  };
  for (size_t i = 0; i < sizeof curves / sizeof *curves; i++) {
    unsigned char start[] = {NAMED_CURVE, 0, curves[i].group, curves[i].size, UNCOMPRESSED};
    if (length == RANDOMS + HEADER + (size_t)curves[i].size &&
        memcmp(message + RANDOMS, start, HEADER + curves[i].has_form) == 0)
      return true;
  }
  return false;
}

// Moves `*at` to the contents of the element there. Returns their length, or -1.
static long enter_element(const unsigned char **at, const unsigned char *end) {
  long size;
  int tag, class;
  if (!(ASN1_get_object(at, &size, &tag, &class, end - *at) & 0x80))
    return size;
  ERR_clear_error();
  return -1;
}

// The caller chooses nearly every byte of a TLS 1.2 server's message, which leaves room for the signed part of a small
// certificate, request, revocation list or CMS message. Fewer than one honest message in a billion looks like one.
static bool is_signed_der(const unsigned char *message, size_t length) {
  static const unsigned char field_tags[] = {0x02, 0x17, 0x18, 0x30, 0x81, 0x82, 0xa0, 0xa1, 0xa2, 0xa3};
  const unsigned char *at = message, *end = message + length;
  if (*at != (V_ASN1_CONSTRUCTED | V_ASN1_SEQUENCE) && *at != (V_ASN1_CONSTRUCTED | V_ASN1_SET))
    return false;
  long size = enter_element(&at, end);
  if (size != end - at)
    return false;
  int fields = 0;
  for (; at < end; at += size, fields++)
    if (!memchr(field_tags, *at, sizeof field_tags) || (size = enter_element(&at, end)) < 0)
      return false;
  return fields >= 2;
}

// RFC 5246, 7.4.8: every message of a full handshake, up to the client's key exchange.
static bool is_client_1_2(const unsigned char *message, size_t length) {
  static const struct {
    unsigned char type;
    bool is_optional;
  } steps[] = {
      {SSL3_MT_CLIENT_HELLO, false},      {SSL3_MT_SERVER_HELLO, false},       {SSL3_MT_CERTIFICATE, false},
      {SSL3_MT_CERTIFICATE_STATUS, true}, {SSL3_MT_SERVER_KEY_EXCHANGE, true}, {SSL3_MT_CERTIFICATE_REQUEST, false},
      {SSL3_MT_SERVER_DONE, false},       {SSL3_MT_CERTIFICATE, false},        {SSL3_MT_CLIENT_KEY_EXCHANGE, false},
  };
  for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
    if (length < HEADER)
      return false;
    if (message[0] != steps[i].type) {
      if (steps[i].is_optional)
        continue;
      return false;
    }
    size_t body = (size_t)message[1] << 16 | (size_t)message[2] << 8 | message[3];
    if (body > length - HEADER || (body == 0) != (steps[i].type == SSL3_MT_SERVER_DONE))
      return false;
    message += HEADER + body;
    length -= HEADER + body;
  }
  return length == 0;
}

enum handshake handshake_of(const unsigned char *message, size_t length) {
  if (is_1_3(message, length, "TLS 1.3, server CertificateVerify"))
    return SERVER_1_3;
  if (is_1_3(message, length, "TLS 1.3, client CertificateVerify"))
    return CLIENT_1_3;
  if (is_server_1_2(message, length))
    return is_signed_der(message, length) ? NO_HANDSHAKE : SERVER_1_2;
  return is_client_1_2(message, length) ? CLIENT_1_2 : NO_HANDSHAKE;
}

const char *handshake_name(enum handshake handshake) {
  switch (handshake) {
  case SERVER_1_2:
    return "server-1.2";
  case SERVER_1_3:
    return "server-1.3";
  case CLIENT_1_2:
    return "client-1.2";
  case CLIENT_1_3:
    return "client-1.3";
  default:
    return "none";
  }
}
