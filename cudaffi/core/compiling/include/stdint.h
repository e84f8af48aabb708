// The types are those that NVIDIA's headers declare under NVRTC. Where a source has its own typedef
// of the other type of that size, it is compiled again with __CUDAFFI_OTHER_<name> defined.
#pragma once
#include <limits.h>

#ifdef __CUDAFFI_OTHER_int8_t
typedef char int8_t;
#else
typedef signed char int8_t;
#endif
typedef short int16_t;
typedef int int32_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;

#ifdef __CUDAFFI_OTHER_int64_t
typedef long int64_t;
#else
typedef long long int64_t;
#endif
#ifdef __CUDAFFI_OTHER_uint64_t
typedef unsigned long uint64_t;
#else
typedef unsigned long long uint64_t;
#endif
#ifdef __CUDAFFI_OTHER_intptr_t
typedef long intptr_t;
#else
typedef long long intptr_t;
#endif
#ifdef __CUDAFFI_OTHER_uintptr_t
typedef unsigned long uintptr_t;
#else
typedef unsigned long long uintptr_t;
#endif
#ifdef __CUDAFFI_OTHER_intmax_t
typedef long intmax_t;
#else
typedef long long intmax_t;
#endif
#ifdef __CUDAFFI_OTHER_uintmax_t
typedef unsigned long uintmax_t;
#else
typedef unsigned long long uintmax_t;
#endif

typedef int8_t int_least8_t, int_fast8_t;
typedef int16_t int_least16_t;
typedef int32_t int_least32_t, int_fast32_t;
typedef int64_t int_least64_t, int_fast64_t;
typedef uint8_t uint_least8_t, uint_fast8_t;
typedef uint16_t uint_least16_t;
typedef uint32_t uint_least32_t, uint_fast32_t;
typedef uint64_t uint_least64_t, uint_fast64_t;
#ifdef _WIN64
typedef int32_t int_fast16_t;
typedef uint32_t uint_fast16_t;
#else
typedef int16_t int_fast16_t;
typedef uint16_t uint_fast16_t;
#endif

// libcu++ defines these too.
#ifndef INT_FAST8_MIN
#define INT8_MIN SCHAR_MIN
#define INT8_MAX SCHAR_MAX
#define UINT8_MAX UCHAR_MAX
#define INT16_MIN SHRT_MIN
#define INT16_MAX SHRT_MAX
#define UINT16_MAX USHRT_MAX
#define INT32_MIN INT_MIN
#define INT32_MAX INT_MAX
#define UINT32_MAX UINT_MAX
#define INT64_MIN LLONG_MIN
#define INT64_MAX LLONG_MAX
#define UINT64_MAX ULLONG_MAX
#define INT_FAST8_MIN SCHAR_MIN
#define INT_FAST8_MAX SCHAR_MAX
#define UINT_FAST8_MAX UCHAR_MAX
#ifdef _WIN64
#define INT_FAST16_MIN INT_MIN
#define INT_FAST16_MAX INT_MAX
#define UINT_FAST16_MAX UINT_MAX
#else
#define INT_FAST16_MIN SHRT_MIN
#define INT_FAST16_MAX SHRT_MAX
#define UINT_FAST16_MAX USHRT_MAX
#endif
#define INT_FAST32_MIN INT_MIN
#define INT_FAST32_MAX INT_MAX
#define UINT_FAST32_MAX UINT_MAX
#define INT_FAST64_MIN LLONG_MIN
#define INT_FAST64_MAX LLONG_MAX
#define UINT_FAST64_MAX ULLONG_MAX
#define INT8_C(value) value
#define UINT8_C(value) value
#define INT16_C(value) value
#define UINT16_C(value) value
#define INT32_C(value) value
#define UINT32_C(value) value ## U
#define INT64_C(value) value ## LL
#define UINT64_C(value) value ## ULL
#define INTMAX_C(value) value ## LL
#define UINTMAX_C(value) value ## ULL
#endif

// And these only in its later versions.
#ifndef INT_LEAST8_MIN
#define INT_LEAST8_MIN INT8_MIN
#define INT_LEAST8_MAX INT8_MAX
#define UINT_LEAST8_MAX UINT8_MAX
#define INT_LEAST16_MIN INT16_MIN
#define INT_LEAST16_MAX INT16_MAX
#define UINT_LEAST16_MAX UINT16_MAX
#define INT_LEAST32_MIN INT32_MIN
#define INT_LEAST32_MAX INT32_MAX
#define UINT_LEAST32_MAX UINT32_MAX
#define INT_LEAST64_MIN INT64_MIN
#define INT_LEAST64_MAX INT64_MAX
#define UINT_LEAST64_MAX UINT64_MAX
#define INTPTR_MIN INT64_MIN
#define INTPTR_MAX INT64_MAX
#define INTMAX_MIN INT64_MIN
#define INTMAX_MAX INT64_MAX
#define PTRDIFF_MIN INT64_MIN
#define PTRDIFF_MAX INT64_MAX
#define UINTPTR_MAX UINT64_MAX
#define UINTMAX_MAX UINT64_MAX
#define SIZE_MAX UINT64_MAX
#endif
