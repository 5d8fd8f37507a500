#include <stdio.h>

int main(void) {
  printf("Hello from a program that was compiled %s\n", "by GCC in an enclave");
}
