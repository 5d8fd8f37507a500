// The file is in the syntax of OpenSSL's configuration. A section is for the key of its name, and what comes before
// the first is for every key.
#include "policy.h"

#include <errno.h>
#include <openssl/conf.h>
#include <openssl/err.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "../keys.h"
#include "handshake.h"

#define PATH "etc/policy"
#define EVERY_KEY "default"
#define SEPARATORS " \t,"
#define NOBODY UINT32_MAX

static pthread_once_t once = PTHREAD_ONCE_INIT;
static CONF *file;
static uint32_t manager;
static char mistake[256];

// Moves `*list` to its next word, and returns that word's length.
static size_t next_word(const char **list) {
  *list += strspn(*list, SEPARATORS);
  return strcspn(*list, SEPARATORS);
}

static bool is_word(const char *start, size_t length, const char *word) {
  return strlen(word) == length && strncasecmp(start, word, length) == 0;
}

static bool parse_number(const char *text, uint32_t least, uint32_t most, uint32_t *number) {
  unsigned long long value = strtoull(text, NULL, 10);
  *number = (uint32_t)value;
  return *text && !text[strspn(text, "0123456789")] && value >= least && value <= most;
}

static bool parse_handshakes(const char *list, unsigned *set) {
  *set = 0;
  for (size_t length; (length = next_word(&list)) > 0; list += length) {
    unsigned bit = 1;
    while (bit <= ANY_HANDSHAKE && !is_word(list, length, handshake_name(bit)))
      bit <<= 1;
    if (bit > ANY_HANDSHAKE)
      return false;
    *set |= bit;
  }
  return true;
}

// Returns what is wrong with the setting, or null.
static const char *apply(const CONF_VALUE *setting, struct policy *policy) {
  if (strcmp(setting->name, "hosts") == 0) {
    policy->hosts = setting->value;
    return NULL;
  }
  if (strcmp(setting->name, "handshakes") == 0)
    return parse_handshakes(setting->value, &policy->handshakes)
               ? NULL
               : "takes server-1.2, server-1.3, client-1.2 and client-1.3";
  if (strcmp(setting->name, "signatures_per_second") == 0)
    return parse_number(setting->value, 1, 1000000, &policy->signatures_per_second)
               ? NULL
               : "takes a number from 1 to 1000000";
  return "is no setting of a key; those are handshakes, hosts and signatures_per_second";
}

static const char *set_manager(const char *text) {
  manager = NOBODY;
  return strcmp(text, "none") == 0 || parse_number(text, 0, NOBODY - 1, &manager) ? NULL
                                                                                  : "takes a user's number, or none";
}

static void check_section(const char *section) {
  STACK_OF(CONF_VALUE) *settings = NCONF_get_section(file, section);
  for (int i = 0; i < sk_CONF_VALUE_num(settings); i++) {
    const CONF_VALUE *setting = sk_CONF_VALUE_value(settings, i);
    bool is_manager = strcmp(section, EVERY_KEY) == 0 && strcmp(setting->name, "manager") == 0;
    const char *problem = is_manager ? set_manager(setting->value) : apply(setting, &(struct policy){0});
    if (problem)
      snprintf(mistake, sizeof mistake, ": %.64s %s", setting->name, problem);
  }
}

static void read_file(void) {
  if (access(PATH, F_OK) != 0 && errno == ENOENT)
    return;
  long line = 0;
  file = NCONF_new(NULL);
  STACK_OF(OPENSSL_CSTRING) *sections =
      file && NCONF_load(file, PATH, &line) > 0 ? NCONF_get_section_names(file) : NULL;
  if (!sections && line > 0)
    snprintf(mistake, sizeof mistake, ":%ld: write `setting = value` or `[key]`, in UTF-8", line);
  else if (!sections)
    snprintf(mistake, sizeof mistake, " cannot be read; the shield needs \"files\" in its \"allow\" setting");
  for (int i = 0; i < sk_OPENSSL_CSTRING_num(sections); i++)
    check_section(sk_OPENSSL_CSTRING_value(sections, i));
  sk_OPENSSL_CSTRING_free(sections);
}

static int load(struct reply reply) {
  pthread_once(&once, read_file);
  return *mistake ? refuse(reply, KEYS_FAILED, POLICY_FILE "%s", mistake) : KEYS_OK;
}

static void apply_section(const char *section, struct policy *policy) {
  STACK_OF(CONF_VALUE) *settings = file ? NCONF_get_section(file, section) : NULL;
  for (int i = 0; i < sk_CONF_VALUE_num(settings); i++)
    apply(sk_CONF_VALUE_value(settings, i), policy);
}

int policy_for(const char *key, struct policy *policy, struct reply reply) {
  int status = load(reply);
  if (status != KEYS_OK)
    return status;
  *policy = (struct policy){.handshakes = ANY_HANDSHAKE};
  apply_section(EVERY_KEY, policy);
  apply_section(key, policy);
  return KEYS_OK;
}

bool policy_allows_host(const struct policy *policy, const char *host) {
  const char *list = policy->hosts;
  if (!list)
    return true;
  for (size_t length; (length = next_word(&list)) > 0; list += length)
    if (is_word(list, length, host))
      return true;
  return false;
}

int policy_check_manager(struct reply reply) {
  int status = load(reply);
  if (status != KEYS_OK)
    return status;
  if (manager == NOBODY)
    return refuse(reply, KEYS_FORBIDDEN, "nobody may manage keys; see `manager` in " POLICY_FILE);
  if (shield_caller().user != manager)
    return refuse(reply, KEYS_FORBIDDEN, "only the user %u may manage keys; see `manager` in " POLICY_FILE, manager);
  return KEYS_OK;
}
