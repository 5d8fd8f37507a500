#include <stdio.h>
int main(void) {
  const char *place = "an enclave";
  printf("Hello from a program that was compiled by GCC in %s\n", place);
}
