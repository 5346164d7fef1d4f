/* A sampler and a coding with no secret branch or address. */
#include "lb_ct.h"
#include "lb_wipe.h"
#include "rlwe.h"

void lb_rlwe_noise(uint16_t out[LB_RLWE_BLOCK],
                   const uint8_t tape[LB_RLWE_BLOCK * LB_KY_TAPE_PER_SAMPLE])
{
    int32_t samples[LB_RLWE_BLOCK];
    lb_knuth_yao_ct(samples, LB_RLWE_BLOCK, tape, LB_RLWE_BLOCK * LB_KY_TAPE_PER_SAMPLE);
    for (unsigned i = 0; i < LB_RLWE_BLOCK; i++) {
        out[i] = (uint16_t)lb_ct_lift(samples[i], LB_NTT_Q);
    }
    LB_WIPE(samples);
}

void lb_rlwe_add_message(lb_rlwe_poly poly, const uint8_t message[LB_RLWE_MESSAGE])
{
    for (unsigned i = 0; i < LB_NTT_N; i++) {
        uint32_t is_one = lb_ct_mask_u32((uint32_t)message[i / 8] >> i % 8 & 1);
        poly[i] = (uint16_t)lb_ct_reduce_once(poly[i] + (is_one & LB_NTT_Q / 2), LB_NTT_Q);
    }
}

void lb_rlwe_decode(uint8_t message[LB_RLWE_MESSAGE], const lb_rlwe_poly poly)
{
    for (unsigned i = 0; i < LB_RLWE_MESSAGE; i++) {
        uint32_t byte = 0;
        for (unsigned bit = 0; bit < 8; bit++) {
            uint32_t x = poly[8 * i + bit];
            byte |= (lb_ct_less_u31(LB_NTT_Q / 4, x) ^ lb_ct_less_u31(3 * LB_NTT_Q / 4, x)) << bit;
        }
        message[i] = (uint8_t)byte;
    }
}
