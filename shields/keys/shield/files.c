#include "files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <openssl/pem.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../keys.h"

#define SUFFIX ".key"

// A shield starts in its root. As a plain library, it works on the current directory.
static const char *const directories[] = {[IMPORTED] = "etc", [PROVISIONED] = "run/secrets", [ON_VOLUME] = "data"};

typedef char key_path[32 + KEYS_MAX_NAME];

static void path_of(enum origin origin, const char *name, key_path path) {
  snprintf(path, sizeof(key_path), "%s/%s" SUFFIX, directories[origin], name);
}

bool is_key_name(const char *name) {
  size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-");
  return length > 0 && length <= KEYS_MAX_NAME && !name[length] && !strchr(".-", *name);
}

static int no_passphrase(char *, int, int, void *) { return -1; }

static EVP_PKEY *parse(FILE *file) {
  EVP_PKEY *pair = PEM_read_PrivateKey(file, NULL, no_passphrase, NULL);
  rewind(file);
  return pair ? pair : d2i_PrivateKey_fp(file, NULL);
}

int files_read(const char *name, EVP_PKEY **pair, enum origin *origin, struct reply reply) {
  for (*origin = IMPORTED; *origin <= ON_VOLUME; ++*origin) {
    key_path path;
    path_of(*origin, name, path);
    FILE *file = fopen(path, "rbe");
    if (!file && errno == ENOENT)
      continue;
    if (!file)
      return refuse(reply, KEYS_FAILED, "the shield cannot open its /%s: %s", path, strerror(errno));
    *pair = parse(file);
    fclose(file);
    if (!*pair)
      return refuse(reply, KEYS_FAILED, "the shield's /%s is not a private key in PEM or DER with no passphrase", path);
    return KEYS_OK;
  }
  return refuse(reply, KEYS_NO_KEY,
                "there is no key %s; use `occlum key import`, `occlum-key generate`, or `occlum provision --secret "
                "keys/%s" SUFFIX "=FILE`",
                name, name);
}

// These two return an error number, or 0.
static int fill(int descriptor, const EVP_PKEY *pair) {
  BIO *file = BIO_new_fd(descriptor, BIO_NOCLOSE);
  errno = 0;
  bool done = file && PEM_write_bio_PrivateKey(file, pair, NULL, NULL, 0, NULL, NULL) && fsync(descriptor) == 0;
  int error = done ? 0 : errno ? errno : EIO;
  BIO_free(file);
  return error;
}

static int sync_directory(const char *path) {
  int directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (directory < 0)
    return errno;
  int error = fsync(directory) == 0 ? 0 : errno;
  close(directory);
  return error;
}

int files_write(const char *name, const EVP_PKEY *pair, struct reply reply) {
  key_path path, draft;
  path_of(ON_VOLUME, name, path);
  snprintf(draft, sizeof draft, "%s/.new-XXXXXX", directories[ON_VOLUME]);
  int descriptor = mkstemp(draft);
  int error = descriptor < 0 ? errno : fill(descriptor, pair);
  if (!error && link(draft, path) != 0)
    error = errno;
  if (descriptor >= 0) {
    close(descriptor);
    unlink(draft);
  }
  if (!error)
    error = sync_directory(directories[ON_VOLUME]);
  return error ? refuse(reply, KEYS_FAILED, "the shield cannot write its /%s: %s", path, strerror(error)) : KEYS_OK;
}

void files_for_each(void (*visit)(const char *name, void *context), void *context) {
  for (enum origin origin = IMPORTED; origin <= ON_VOLUME; origin++) {
    DIR *directory = opendir(directories[origin]);
    if (!directory)
      continue;
    for (struct dirent *entry; (entry = readdir(directory));) {
      const char *suffix = strrchr(entry->d_name, '.');
      if (!suffix || strcmp(suffix, SUFFIX) != 0)
        continue;
      char name[sizeof entry->d_name];
      snprintf(name, sizeof name, "%.*s", (int)(suffix - entry->d_name), entry->d_name);
      if (is_key_name(name))
        visit(name, context);
    }
    closedir(directory);
  }
}
