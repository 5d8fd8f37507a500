/* Usage: enter DIRECTORY [NAME=VALUE...] -- PROGRAM [ARGUMENT...] */
#include <err.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
  int separator = 2;
  while (separator < argc && strcmp(argv[separator], "--") != 0)
    separator++;
  if (separator + 1 >= argc)
    errx(127, "no program is named");
  argv[separator] = NULL;
  if (chdir(argv[1]) == 0)
    execve(argv[separator + 1], argv + separator + 1, argv + 2);
  err(127, "cannot start %s in %s", argv[separator + 1], argv[1]);
}
