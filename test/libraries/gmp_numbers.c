/* Prints results that take GMP through its larger algorithms, with the routines that it picks for this CPU. */
#include <stdio.h>

#include <gmp.h>

static void show(const mpz_t number) { gmp_printf("%Zx\n", number); }

int main(void) {
  mpz_t a, b, c, result;
  mpz_inits(a, b, c, result, NULL);
  for (unsigned long size = 7; size < 40000; size = size * 3 + 1) {
    mpz_ui_pow_ui(a, 3, 4 * size);
    mpz_ui_pow_ui(b, 7, size);
    mpz_ui_pow_ui(c, 11, size % 1000);
    mpz_mul(result, a, b), show(result);
    mpz_tdiv_q(result, a, b), show(result);
    mpz_sqrt(result, a), show(result);
    mpz_powm(result, b, c, c), show(result);
    mpz_sub_ui(a, a, 1), mpz_sub_ui(b, b, 1);
    mpz_gcd(result, a, b), show(result);
    printf("%lx\n%lx\n%lx\n", mpz_popcount(a), mpz_hamdist(a, b), mpz_fdiv_ui(a, 1000003));
  }
}
