// NVRTC declares memcpy and memset itself.
#pragma once
#include <stddef.h>

// These are templates, so that a source's own function of the same name is preferred.
#if __cplusplus >= 201103L
template <class = void> __device__ void *memmove(void *__to, const void *__from, size_t __n) {
    const bool __backwards = __to > __from;
    for (size_t __done = 0; __done < __n; ++__done) {
        const size_t __i = __backwards ? __n - 1 - __done : __done;
        ((char *)__to)[__i] = ((const char *)__from)[__i];
    }
    return __to;
}

template <class = void> __device__ int memcmp(const void *__a, const void *__b, size_t __n) {
    for (size_t __i = 0; __i < __n; ++__i)
        if (int __order = ((const unsigned char *)__a)[__i] - ((const unsigned char *)__b)[__i])
            return __order;
    return 0;
}

template <class = void> __device__ void *memchr(const void *__bytes, int __byte, size_t __n) {
    for (size_t __i = 0; __i < __n; ++__i)
        if (((const char *)__bytes)[__i] == (char)__byte) return (char *)__bytes + __i;
    return NULL;
}

template <class = void> __device__ size_t strlen(const char *__text) {
    size_t __n = 0;
    while (__text[__n]) ++__n;
    return __n;
}

template <class = void> __device__ int strncmp(const char *__a, const char *__b, size_t __n) {
    for (; __n; --__n, ++__a, ++__b)
        if (*__a != *__b || !*__a) return (unsigned char)*__a - (unsigned char)*__b;
    return 0;
}

template <class = void> __device__ int strcmp(const char *__a, const char *__b) {
    return strncmp(__a, __b, ~(size_t)0);
}

template <class = void> __device__ char *strchr(const char *__text, int __letter) {
    return (char *)memchr(__text, __letter, strlen(__text) + 1);
}

template <class = void> __device__ char *strcpy(char *__to, const char *__from) {
    return (char *)memcpy(__to, __from, strlen(__from) + 1);
}

template <class = void> __device__ char *strncpy(char *__to, const char *__from, size_t __n) {
    for (size_t __i = 0; __i < __n; ++__i) __to[__i] = *__from ? *__from++ : 0;
    return __to;
}
#endif
