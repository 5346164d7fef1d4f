#include "masking.h"
#include "rlwe_scheme.h"

static LB_MASK_ONE_SHARE void multiply(lb_rlwe_poly noisy, const lb_rlwe_poly c1,
                                       const lb_rlwe_poly addend, const lb_rlwe_poly r2)
{
    lb_rlwe_noisy_message(noisy, c1, addend, r2);
}

/* c2 is added to the first share alone. */
void lb_rlwe_decrypt_masked(uint8_t message[2 * LB_RLWE_MESSAGE], const lb_rlwe_poly c1,
                            const lb_rlwe_poly c2, const uint16_t r2[2 * LB_NTT_N],
                            const uint32_t random[LB_RLWE_MASKED_WORDS])
{
    _Static_assert(LB_RLWE_MASKED_WORDS == LB_MASK_DECODE_WORDS, "only the decoder takes words");
    uint16_t noisy[2 * LB_NTT_N] = {0};
    multiply(noisy, c1, c2, r2);
    lb_mask_clear();
    multiply(noisy + LB_NTT_N, c1, noisy + LB_NTT_N, r2 + LB_NTT_N);
    lb_mask_clear();
    lb_mask_decode(message, noisy, LB_NTT_Q, random);
    LB_WIPE(noisy);
}
