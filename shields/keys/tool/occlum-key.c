// occlum-key: manages the keys shield's keys from inside the enclave.
#include <getopt.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "../client.h"

enum { FAILURE = 1, MISUSE = 2 };

static const char usage[] =
    "Manages the keys of the keys shield. A private key never leaves it.\n"
    "\n"
    "Usage: occlum-key generate NAME [--type TYPE] [--ephemeral] [--if-missing]\n"
    "       occlum-key csr NAME HOST...\n"
    "       occlum-key certificate NAME [HOST...] [--type TYPE] [--days DAYS]\n"
    "       occlum-key handle NAME\n"
    "       occlum-key public NAME\n"
    "       occlum-key list\n"
    "\n"
    "  generate      make a key, and keep it on the volume\n"
    "  csr           print a request for a certificate, to send to an authority\n"
    "  certificate   print an attested certificate for an ephemeral key, which is made if need be\n"
    "  handle        print the file that a program reads in place of the key\n"
    "  public        print the public key\n"
    "  list          show each key, and how often it has signed and refused\n"
    "\n"
    "  --type TYPE   p256 (the default), p384, p521, ed25519, rsa2048, rsa3072 or rsa4096\n"
    "  --ephemeral   keep the key in memory only, until the enclave ends\n"
    "  --if-missing  do nothing if there is a key of that name\n"
    "  --days DAYS   how long the certificate lasts; 365 by default\n"
    "\n"
    "Example:\n"
    "  occlum-key generate site\n"
    "  occlum-key csr site www.example.org example.org > site.csr\n";

struct arguments {
  const char *name, *type, *hosts;
  bool ephemeral, if_missing;
  int days;
};

static int status;
static unsigned char reply[KEYS_LONG_REPLY];
static size_t size;
#define REPLY reply, sizeof reply, &size

__attribute__((format(printf, 2, 3), noreturn)) static void die(int code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("occlum-key: ", stderr);
  vfprintf(stderr, format, arguments);
  fputs(code == MISUSE ? "; see `occlum-key --help`\n" : "\n", stderr);
  va_end(arguments);
  exit(code);
}

// Takes the result of a `_try` function.
static void check(int error) {
  if (error)
    die(FAILURE, "%s", why_unreachable(error));
  if (status != KEYS_OK)
    die(FAILURE, "%.*s", (int)size, reply);
}

// Linking OpenSSL for this would add megabytes for `occlum build` to verify.
static void print_pem(const char *label, const unsigned char *bytes, size_t count) {
  static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  printf("-----BEGIN %s-----", label);
  for (size_t at = 0; at < count; at += 3) {
    size_t left = count - at;
    unsigned group = bytes[at] << 16 | (left > 1 ? bytes[at + 1] << 8 : 0) | (left > 2 ? bytes[at + 2] : 0);
    if (at % 48 == 0)
      putchar('\n');
    for (size_t i = 0; i < 4; i++)
      putchar(i <= left ? digits[group >> (18 - 6 * i) & 63] : '=');
  }
  printf("\n-----END %s-----\n", label);
}

// Returns whether the key is new.
static bool make_key(const struct arguments *given, bool ephemeral, bool if_missing) {
  int error = keys_generate_try(&status, given->name, given->type, ephemeral, REPLY);
  if (!error && status == KEYS_EXISTS && if_missing)
    return false;
  check(error);
  return true;
}

static void generate(const struct arguments *given) {
  if (make_key(given, given->ephemeral, given->if_missing))
    fprintf(stderr, "Made the key %s. To ask for its certificate: occlum-key csr %s HOST\n", given->name, given->name);
}

static void request(const struct arguments *given) {
  check(keys_request_try(&status, given->name, given->hosts, REPLY));
  print_pem("CERTIFICATE REQUEST", reply, size);
}

static void certificate(const struct arguments *given) {
  make_key(given, true, true);
  check(keys_attest_try(&status, given->name, given->hosts, given->days, REPLY));
  print_pem("CERTIFICATE", reply, size);
}

static void public_key(const struct arguments *given) {
  check(keys_public_try(&status, given->name, REPLY));
  print_pem("PUBLIC KEY", reply, size);
}

static void handle(const struct arguments *given) {
  check(keys_public_try(&status, given->name, REPLY));
  char bytes[sizeof HANDLE_PREFIX + KEYS_MAX_NAME];
  snprintf(bytes, sizeof bytes, HANDLE_PREFIX "%s", given->name);
  printf("This file names the key %s of the keys shield, and holds no secret.\n", given->name);
  print_pem(HANDLE_LABEL, (const unsigned char *)bytes, strlen(bytes));
}

static void list(const struct arguments *) {
  check(keys_list_try(&status, REPLY));
  fwrite(reply, 1, size, stdout);
}

static const struct option options[] = {
    {"type", required_argument, NULL, 't'}, {"ephemeral", no_argument, NULL, 'e'},
    {"if-missing", no_argument, NULL, 'm'}, {"days", required_argument, NULL, 'd'},
    {"help", no_argument, NULL, 'h'},       {NULL, 0, NULL, 0},
};

static const struct command {
  const char *word;
  void (*run)(const struct arguments *);
  // The letters of its options.
  const char *options;
  bool takes_name, takes_hosts;
} commands[] = {
    {"generate", generate, "tem", true, false},     {"csr", request, "", true, true},
    {"certificate", certificate, "td", true, true}, {"handle", handle, "", true, false},
    {"public", public_key, "", true, false},        {"list", list, "", false, false},
};

__attribute__((noreturn)) static void finish(void) {
  if (fflush(stdout) != 0 || ferror(stdout))
    die(FAILURE, "cannot write to standard output: %s", strerror(errno));
  exit(0);
}

__attribute__((noreturn)) static void help(void) {
  fputs(usage, stdout);
  finish();
}

static const struct command *find_command(const char *word) {
  if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0)
    help();
  for (size_t i = 0; i < sizeof commands / sizeof *commands; i++)
    if (strcmp(word, commands[i].word) == 0)
      return &commands[i];
  die(MISUSE, "there is no command '%s'", word);
}

static int parse_days(const char *text) {
  char *end;
  long days = strtol(text, &end, 10);
  if (end == text || *end || days < 1 || days > INT_MAX)
    die(MISUSE, "--days takes a number of days, and not '%s'", text);
  return (int)days;
}

static void parse_options(const struct command *command, int count, char **words, struct arguments *given) {
  for (int letter, index; (letter = getopt_long(count, words, ":h", options, &index)) != -1;) {
    if (letter == 'h')
      help();
    if (letter == ':')
      die(MISUSE, "%s needs a value", words[optind - 1]);
    if (letter == '?')
      die(MISUSE, "there is no option '%s'", words[optind - 1]);
    if (!strchr(command->options, letter))
      die(MISUSE, "%s does not take --%s", command->word, options[index].name);
    given->ephemeral |= letter == 'e';
    given->if_missing |= letter == 'm';
    if (letter == 't')
      given->type = optarg;
    if (letter == 'd')
      given->days = parse_days(optarg);
  }
}

static const char *join_hosts(char **words) {
  static char hosts[KEYS_MAX_HOSTS];
  for (size_t length = 0; *words; words++) {
    if (!**words || strchr(*words, ' '))
      die(MISUSE, "'%s' is not one host", *words);
    length += snprintf(hosts + length, sizeof hosts - length, "%s ", *words);
    if (length >= sizeof hosts)
      die(MISUSE, "the hosts' names are too long");
  }
  return hosts;
}

int main(int count, char **words) {
  if (count < 2)
    die(MISUSE, "a command is missing");
  const struct command *command = find_command(words[1]);
  struct arguments given = {.type = "p256", .days = 365};
  parse_options(command, count - 1, words + 1, &given);
  char **rest = words + 1 + optind;
  if (command->takes_name && !(given.name = *rest++))
    die(MISUSE, "%s needs a key's name", command->word);
  if (*rest && !command->takes_hosts)
    die(MISUSE, "%s does not take '%s'", command->word, *rest);
  given.hosts = join_hosts(rest);
  command->run(&given);
  finish();
}
