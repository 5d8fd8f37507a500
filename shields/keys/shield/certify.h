// Requests and attested certificates. The shield builds all that it signs here; the caller chooses only the hosts,
// within the key's policy, and how long a certificate lasts.
#ifndef KEYS_CERTIFY_H
#define KEYS_CERTIFY_H

#include "ring.h"

int certify_request(const struct key *key, const char *hosts, struct reply reply);

int certify_attested(const struct key *key, const char *hosts, int days, struct reply reply);

#endif
