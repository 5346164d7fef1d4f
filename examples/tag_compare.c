/* Two ways to compare an authentication tag. Each returns 1 if the tags are equal, and 0 if not. */
#include <stddef.h>
#include <stdint.h>

#define TAG_BYTES 16

/* Stops at the first difference, so its time tells how much of a guess was right. */
int tag_equal_vartime(const uint8_t *tag, const uint8_t *guess)
{
    for (size_t i = 0; i < TAG_BYTES; i++) {
        if (tag[i] != guess[i]) {
            return 0;
        }
    }
    return 1;
}

int tag_equal(const uint8_t *tag, const uint8_t *guess)
{
    uint32_t difference = 0;
    for (size_t i = 0; i < TAG_BYTES; i++) {
        difference |= (uint32_t)(tag[i] ^ guess[i]);
    }
    return (int)((difference - 1) >> 31);
}
