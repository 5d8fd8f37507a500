// Calls the shield as a compromised server would. Each line of input is a key, a scheme and a message in hexadecimal,
// and each line of output a status and the reply in hexadecimal.
//
// With the argument `worker`, it first drops root as nginx's workers do, and prints what managing keys then gives.
#include "../support/check.h"

#include "keys.h"

static unsigned char message[KEYS_MAX_MESSAGE + 1], reply[KEYS_SHORT_REPLY];
static size_t size;
#define REPLY reply, sizeof reply, &size

static void become_worker(void) {
  CHECK(keys_public("p256", REPLY) == KEYS_OK);
  CHECK(setuid(65534) == 0);
  printf("%d\n", keys_generate("planted", "p256", 0, REPLY));
  printf("%d\n", keys_request("p256", "localhost", REPLY));
  printf("%d\n", keys_attest("p256", "localhost", 1, REPLY));
  printf("%d\n", keys_list(REPLY));
}

int main(int count, char **) {
  if (count > 1)
    become_worker();
  char *line = NULL, name[256];
  for (size_t room; getline(&line, &room, stdin) > 0;) {
    int scheme, start;
    CHECK(sscanf(line, "%255s %d %n", name, &scheme, &start) == 2);
    size_t length = 0;
    for (const char *digits = line + start; digits[0] && digits[1]; digits += 2)
      message[length++] = strtol((char[]){digits[0], digits[1], 0}, NULL, 16);
    printf("%d ", keys_sign(name, scheme, message, length, REPLY));
    for (size_t i = 0; i < size; i++)
      printf("%02x", reply[i]);
    putchar('\n');
  }
}
