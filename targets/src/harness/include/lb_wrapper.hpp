// What the generated call of a C++ function uses. It needs C++11, and no standard library.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace lb
{

template <bool> struct only_if {};
template <> struct only_if<true> {
    typedef int type;
};

template <class T> char span_test(typename T::element_type *, decltype(T::extent) *);
template <class T> long span_test(...);

// Says what a parameter of type T makes of a buffer of `Bytes` bytes.
template <class T, size_t Bytes> struct kind {
    static constexpr bool is_span = sizeof(span_test<T>(nullptr, nullptr)) == 1;
    static constexpr bool is_contents = !is_span && (__is_class(T) || __is_union(T)) &&
                                        __is_trivially_copyable(T) && sizeof(T) == Bytes;
};
template <class T, size_t N, size_t Bytes> struct kind<T[N], Bytes> {
    static constexpr bool is_span = false, is_contents = sizeof(T[N]) == Bytes;
};

// A buffer, which becomes whatever its parameter is: a pointer, a span, or a reference to an array
// or to a plain struct of its size.
template <class E, size_t N> struct buffer {
    E *elements;

    template <class T> operator T *() const { return reinterpret_cast<T *>(elements); }
    template <class T, typename only_if<kind<T, sizeof(E) * N>::is_span>::type = 0>
    operator T() const
    {
        return T(elements, N);
    }
    template <class T, typename only_if<kind<T, sizeof(E) * N>::is_contents>::type = 0>
    operator T &() const
    {
        return *reinterpret_cast<T *>(elements);
    }
};

template <class To, class From> To same_bits(From from)
{
    To to;
    __builtin_memcpy(&to, &from, sizeof to);
    return to;
}

// `f(), keep_result()` keeps the code behind f's result, if it has one, from being dropped.
struct keep_result {};
template <class T> void operator,(const T &result, keep_result)
{
    __asm__ volatile("" : : "r"(&result) : "memory");
}

} // namespace lb
