/* SimpleSerial firmware for an STM32F303, as a user might have written it. VERSION is 1 or 2.
 *
 * k sets a key of two words. p triggers, handles a word as MODE says, and replies with its result.
 * l replies with 120 bytes, and f fails with the status 0x21.
 */
#include <stdint.h>

#define REG(address) (*(volatile uint32_t *)(address))
enum { LEAKS, QUIET, SLOW, PULSE, CHATTY, TWICE, FAILS, MIXES };

static uint32_t key[2], text, result, calls;
static uint8_t data[256];

__attribute__((noipa)) void mix(const uint32_t *words, uint32_t x, volatile uint32_t *out)
{
    for (int i = 0; i < 12; i++) {
        x = x * (words[i & 1] | 1) + (x >> 7);
        out[i & 3] = x;
    }
}

static uint8_t get(void)
{
    while (!(REG(0x4001381C) & 1 << 5)) {
    }
    return REG(0x40013824);
}

static void put(uint8_t byte)
{
    REG(0x40013828) = byte;
}

#if VERSION == 1
static void reply(uint8_t letter, const void *bytes, int size)
{
    put(letter);
    for (int i = 0; i < 2 * size; i++) {
        put("0123456789ABCDEF"[((const uint8_t *)bytes)[i / 2] >> (i % 2 ? 0 : 4) & 15]);
    }
    put('\n');
}

static int request(int *size)
{
    int letter = get(), digits = 0;
    for (int c; letter != '\n' && (c = get()) != '\n'; digits++) {
        data[digits / 2] = data[digits / 2] << 4 | ((c & 15) + (c >> 6) * 9);
    }
    *size = digits / 2;
    return letter;
}
#else
static void reply(uint8_t letter, const void *bytes, int size)
{
    uint8_t frame[256];
    uint8_t crc = 0;
    for (int i = 1; i < size + 3; i++) {
        crc ^= frame[i] = i == 1 ? letter : i == 2 ? size : ((const uint8_t *)bytes)[i - 3];
        for (int bit = 0; bit < 8; bit++) {
            crc = crc << 1 ^ (crc >> 7) * 0x4D;
        }
    }
    frame[size + 3] = crc;
    for (int i = size + 3, next = size + 4; i >= 0; i--) {
        if (!i || !frame[i]) {
            frame[i] = next - i, next = i;
        }
    }
    for (int i = 0; i < size + 4; i++) {
        put(frame[i]);
    }
    put(0);
}

static int request(int *size)
{
    uint8_t frame[256];
    int count = 0;
    while ((frame[count] = get())) {
        count++;
    }
    for (int at = 0, next; at < count; at = next) {
        next = at + frame[at], frame[at] = 0;
    }
    *size = count < 5 ? 0 : frame[3];
    for (int i = 0; i < *size; i++) {
        data[i] = frame[4 + i];
    }
    return count < 5 ? 0 : frame[1] == 1 ? "?pk"[frame[2] % 3] : frame[1];
}
#endif

/* The registers are cleared first, or the trace would show what the request has left in them. */
__attribute__((noinline)) static void operate(void)
{
    __asm__ volatile("movs r0, #0; movs r1, #0; movs r2, #0; movs r3, #0; mov ip, r0"
                     :
                     :
                     : "r0", "r1", "r2", "r3", "ip", "cc", "memory");
    REG(0x48000018) = 1 << 12;
    if (MODE == PULSE) {
        REG(0x48000028) = 1 << 12;
    }
    for (volatile int i = 0; i < 8; i++) {
    }
    if (MODE == TWICE) {
        REG(0x48000028) = 1 << 12;
        REG(0x48000018) = 1 << 12;
    }
    if (MODE == LEAKS || MODE == PULSE || MODE == TWICE) {
        *(volatile uint32_t *)&result = *(volatile uint32_t *)key;
    }
    if (MODE == MIXES) {
        __asm__ volatile(".rept 100; nop; .endr");
        mix(key, text, (uint32_t *)data);
    }
    for (int i = MODE == SLOW ? key[0] & 3 : 0; i; i--) {
        __asm__ volatile("");
    }
    REG(0x48000028) = 1 << 12;
    __asm__ volatile("" ::: "memory");
}

static int obey(int letter, int size)
{
    if (letter == 'k' && size == 8) {
        __builtin_memcpy(key, data, 8);
    } else if (letter == 'p' && size == 4) {
        __builtin_memcpy(&text, data, 4);
        operate();
        result = key[0] + key[1] + text;
        reply('r', &result, 4);
        return MODE == FAILS && key[0] % 2 && ++calls % 2;
    } else if (letter == 'l') {
        for (int i = 0; i < 120; i++) {
            data[i] = i;
        }
        operate();
        reply('r', data, 120);
    } else {
        return letter == 'f' ? 0x21 : VERSION == 1 ? -1 : 1;
    }
    return 0;
}

void reset(void)
{
    REG(0x40021000) |= 1 << 18;
    REG(0x40021000) |= 1 << 16;
    REG(0x40021004) = 1;
    REG(0x40021014) = 1 << 17;
    REG(0x40021018) = 1 << 14;
    REG(0x48000000) = 2 << 18 | 2 << 20 | 1 << 24;
    REG(0x48000024) = 0x770;
    REG(0x4001380C) = VERSION == 1 ? 192 : 32;
    REG(0x40013800) = 13;
    put('>');
    for (;;) {
        int size, letter = request(&size), status = obey(letter, size);
        if (status >= 0) {
            reply(VERSION == 1 ? 'z' : 'e', &status, 1);
        }
        if (MODE == CHATTY) {
            put('>');
        }
    }
}

__attribute__((section(".vectors"), used)) static void *const vectors[] = {(void *)0x20008000,
                                                                           (void *)reset};
