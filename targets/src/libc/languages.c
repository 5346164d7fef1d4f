/* What C++ and Rust code links against on a core. Nothing unwinds there, so whatever would throw
 * aborts. Every function is weak, so a user's own wins. */
#include <stdlib.h>
#include <string.h>

/* Define a function under a name that C cannot spell, or that a header may declare otherwise. */
#define DEFINE(type, name, symbol, parameters)                                                     \
    __attribute__((weak)) type name parameters __asm__(symbol);                                    \
    type name parameters
#define ABORTS(name)                                                                               \
    DEFINE(void, lb_##name, #name, (void))                                                         \
    {                                                                                              \
        abort();                                                                                   \
    }

ABORTS(rust_eh_personality)
ABORTS(_Unwind_Resume)
ABORTS(__cxa_pure_virtual)
ABORTS(_ZNSt3__122__libcpp_verbose_abortEPKcz) /* libc++ calls it in place of a throw */

/* The mangled name of size_t. */
#if __SIZEOF_POINTER__ == 8
#define SIZE "m"
#else
#define SIZE "j"
#endif

#define NEW(name, symbol)                                                                          \
    DEFINE(void *, name, symbol, (size_t size))                                                    \
    {                                                                                              \
        void *made = malloc(size);                                                                 \
        if (!made) {                                                                               \
            abort();                                                                               \
        }                                                                                          \
        return made;                                                                               \
    }
#define DELETE(name, symbol)                                                                       \
    DEFINE(void, name, symbol, (void *pointer))                                                    \
    {                                                                                              \
        free(pointer);                                                                             \
    }

NEW(lb_new, "_Znw" SIZE)
NEW(lb_new_array, "_Zna" SIZE)
DELETE(lb_delete, "_ZdlPv")
DELETE(lb_delete_array, "_ZdaPv")
DELETE(lb_delete_sized, "_ZdlPv" SIZE)
DELETE(lb_delete_array_sized, "_ZdaPv" SIZE)

/* LLVM calls this where only equality matters. */
DEFINE(int, lb_bcmp, "bcmp", (const void *a, const void *b, size_t size))
{
    return memcmp(a, b, size);
}
