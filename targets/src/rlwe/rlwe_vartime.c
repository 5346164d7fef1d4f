#include "rlwe_scheme.h"

void lb_rlwe_keygen_vartime(lb_rlwe_poly p, lb_rlwe_poly r2, const lb_rlwe_poly a,
                            const uint8_t tape[2 * LB_RLWE_TAPE_PER_POLY])
{
    lb_rlwe_keygen_with(p, r2, a, tape, lb_rlwe_noise_vartime);
}

void lb_rlwe_encrypt_vartime(lb_rlwe_poly c1, lb_rlwe_poly c2, const lb_rlwe_poly a,
                             const lb_rlwe_poly p, const uint8_t message[LB_RLWE_MESSAGE],
                             const uint8_t tape[3 * LB_RLWE_TAPE_PER_POLY])
{
    lb_rlwe_encrypt_with(c1, c2, a, p, message, tape, lb_rlwe_noise_vartime,
                         lb_rlwe_add_message_vartime);
}

void lb_rlwe_decrypt_vartime(uint8_t message[LB_RLWE_MESSAGE], const lb_rlwe_poly c1,
                             const lb_rlwe_poly c2, const lb_rlwe_poly r2)
{
    lb_rlwe_poly noisy;
    lb_rlwe_noisy_message(noisy, c1, c2, r2);
    lb_rlwe_decode_vartime(message, noisy);
    LB_WIPE(noisy);
}
