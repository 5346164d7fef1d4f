/* What the forms of the scheme share. Each passes in its own sampler and coding. */
#ifndef LB_RLWE_SCHEME_H
#define LB_RLWE_SCHEME_H

#include "lb_debug.h"
#include "lb_wipe.h"
#include "rlwe.h"

#ifdef LB_RLWE_NEON
#define lb_rlwe_forward lb_ntt_neon
#define lb_rlwe_inverse lb_ntt_neon_inverse
#define lb_rlwe_multiply_add lb_ntt_neon_multiply_add
#else
#define lb_rlwe_forward lb_ntt_sams2
#define lb_rlwe_inverse lb_ntt_sams2_inverse
#define lb_rlwe_multiply_add lb_ntt_sams2_multiply_add
#endif

typedef void lb_rlwe_sampler(uint16_t *out, const uint8_t *tape);

/* Return the rest of the tape. */
static inline const uint8_t *lb_rlwe_sample(lb_rlwe_poly poly, const uint8_t *tape,
                                            lb_rlwe_sampler *noise)
{
    for (unsigned i = 0; i < LB_NTT_N; i += LB_RLWE_BLOCK) {
        noise(poly + i, tape + i * LB_KY_TAPE_PER_SAMPLE);
    }
    return tape + LB_RLWE_TAPE_PER_POLY;
}

static inline void lb_rlwe_keygen_with(lb_rlwe_poly p, lb_rlwe_poly r2, const lb_rlwe_poly a,
                                       const uint8_t *tape, lb_rlwe_sampler *noise)
{
    LB_ASSERT_RANGE(a, LB_NTT_N, 0, LB_NTT_Q);
    lb_rlwe_poly r1;
    lb_rlwe_sample(r1, lb_rlwe_sample(r2, tape, noise), noise);
    lb_rlwe_forward(r2);
    lb_rlwe_forward(r1);
    for (unsigned i = 0; i < LB_NTT_N; i++) {
        p[i] = (uint16_t)(LB_NTT_Q - a[i]);
    }
    lb_rlwe_multiply_add(p, p, r2, r1);
    LB_WIPE(r1);
}

static inline void lb_rlwe_encrypt_with(lb_rlwe_poly c1, lb_rlwe_poly c2, const lb_rlwe_poly a,
                                        const lb_rlwe_poly p, const uint8_t *message,
                                        const uint8_t *tape, lb_rlwe_sampler *noise,
                                        void (*add_message)(uint16_t *poly, const uint8_t *message))
{
    LB_ASSERT_RANGE(a, LB_NTT_N, 0, LB_NTT_Q);
    LB_ASSERT_RANGE(p, LB_NTT_N, 0, LB_NTT_Q);
    lb_rlwe_poly e1;
    lb_rlwe_sample(c2, lb_rlwe_sample(c1, lb_rlwe_sample(e1, tape, noise), noise), noise);
    add_message(c2, message);
    lb_rlwe_forward(e1);
    lb_rlwe_forward(c1);
    lb_rlwe_forward(c2);
    lb_rlwe_multiply_add(c1, a, e1, c1);
    lb_rlwe_multiply_add(c2, p, e1, c2);
    LB_WIPE(e1);
}

/* noisy = r2 c1 + c2, out of the NTT domain. `noisy` may be `c2`. */
static inline void lb_rlwe_noisy_message(lb_rlwe_poly noisy, const lb_rlwe_poly c1,
                                         const lb_rlwe_poly c2, const lb_rlwe_poly r2)
{
    LB_ASSERT_RANGE(r2, LB_NTT_N, 0, LB_NTT_Q);
    lb_rlwe_multiply_add(noisy, r2, c1, c2);
    lb_rlwe_inverse(noisy);
}

#endif
