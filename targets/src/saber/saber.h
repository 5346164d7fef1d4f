/* Saber's inner product in Z_8192[x]/(x^256 + 1), as compared by Aoki, Minematsu, Okamura and
 * Takagi, "C Language Implementation of Number Theoretic Transform in Saber" (2022).
 *
 * Each writes the sum of a[i] s[i] over `rank` polynomials, which lie one after another, with
 * coefficients in [0, 8192). No branch or address in the source depends on a coefficient. They
 * assume that >> of a negative number keeps the sign, and that narrowing a signed number wraps.
 *
 * Secret: s, the result. Public: a, rank.
 * Ranges: a in [0, 8192); s in [-eta, eta], with eta rank <= 12; rank >= 1.
 */
#ifndef LB_SABER_H
#define LB_SABER_H

#include <stddef.h>
#include <stdint.h>

#include "lb_debug.h"

#define LB_SABER_N 256u
#define LB_SABER_Q 8192u

#define LB_SABER_ASSERT_RANGES(a, s, rank)                                                         \
    do {                                                                                           \
        LB_ASSERT((rank) >= 1);                                                                    \
        LB_ASSERT_RANGE(a, (rank) * LB_SABER_N, 0, LB_SABER_Q);                                    \
        LB_ASSERT_RANGE(s, (rank) * LB_SABER_N, -(int)(12 / (rank)), 12 / (rank) + 1);             \
    } while (0)

/* Four-way Toom-Cook in 16-bit arithmetic, over two levels of Karatsuba. */
void lb_saber_toom_cook(uint16_t out[LB_SABER_N], const uint16_t *a, const int8_t *s, size_t rank);

/* An incomplete NTT modulo 25,166,081, after Chung et al., "NTT Multiplication for NTT-unfriendly
 * Rings" (2021). It needs 64-bit products that take a fixed time, which a Cortex-M3 lacks, and
 * GCC's library for the M0. */
void lb_saber_ntt(uint16_t out[LB_SABER_N], const uint16_t *a, const int8_t *s, size_t rank);

/* The same with 32-bit products alone, for those cores. */
void lb_saber_ntt_m3(uint16_t out[LB_SABER_N], const uint16_t *a, const int8_t *s, size_t rank);

#endif
