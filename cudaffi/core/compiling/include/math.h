// NVRTC declares the functions for float and double itself.
#pragma once

typedef float float_t;
typedef double double_t;

#ifndef INFINITY
#define INFINITY (1.0f / 0.0f)
#endif
#ifndef NAN
#define NAN (-(0.0f / 0.0f))
#endif
#ifndef HUGE_VAL
#define HUGE_VALF INFINITY
#define HUGE_VAL (static_cast<double>(INFINITY))
#endif

#ifndef M_PI
#define M_PI 3.14159265358979323846
#endif
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.78539816339744830962
#define M_1_PI 0.31830988618379067154
#define M_2_PI 0.63661977236758134308
#define M_2_SQRTPI 1.12837916709551257390
#define M_E 2.7182818284590452354
#define M_LOG2E 1.4426950408889634074
#define M_LOG10E 0.43429448190325182765
#define M_LN2 0.69314718055994530942
#define M_LN10 2.30258509299404568402
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440

#ifndef FP_NAN
#define FP_NAN 0
#define FP_INFINITE 1
#define FP_ZERO 2
#define FP_SUBNORMAL 3
#define FP_NORMAL 4
#endif

// These are all templates, so that a source's own function of the same name is preferred.
#if __cplusplus >= 201103L
template <class> struct __cudaffi_number {};
#define __CUDAFFI_NUMBER(__T) \
    template <> struct __cudaffi_number<__T> { typedef double __wide; };
__CUDAFFI_NUMBER(bool) __CUDAFFI_NUMBER(char) __CUDAFFI_NUMBER(signed char)
__CUDAFFI_NUMBER(unsigned char) __CUDAFFI_NUMBER(short) __CUDAFFI_NUMBER(unsigned short)
__CUDAFFI_NUMBER(int) __CUDAFFI_NUMBER(unsigned) __CUDAFFI_NUMBER(long)
__CUDAFFI_NUMBER(unsigned long) __CUDAFFI_NUMBER(long long) __CUDAFFI_NUMBER(unsigned long long)
__CUDAFFI_NUMBER(float) __CUDAFFI_NUMBER(double)
#undef __CUDAFFI_NUMBER
template <class __T> using __cudaffi_wide = typename __cudaffi_number<__T>::__wide;

// Integers and mixed arguments count as double.
#define __CUDAFFI_UNARY(__name) \
    template <class __X, class = __cudaffi_wide<__X>> \
    __device__ auto __name(__X __x) -> decltype(__name(0.0)) { return __name(double(__x)); }
#define __CUDAFFI_BINARY(__name) \
    template <class __X, class __Y, class = __cudaffi_wide<__X>> \
    __device__ __cudaffi_wide<__Y> __name(__X __x, __Y __y) { \
        return __name(double(__x), double(__y)); \
    }
__CUDAFFI_UNARY(acos) __CUDAFFI_UNARY(acosh) __CUDAFFI_UNARY(asin) __CUDAFFI_UNARY(asinh)
__CUDAFFI_UNARY(atan) __CUDAFFI_UNARY(atanh) __CUDAFFI_UNARY(cbrt) __CUDAFFI_UNARY(ceil)
__CUDAFFI_UNARY(cos) __CUDAFFI_UNARY(cosh) __CUDAFFI_UNARY(erf) __CUDAFFI_UNARY(erfc)
__CUDAFFI_UNARY(exp) __CUDAFFI_UNARY(exp2) __CUDAFFI_UNARY(expm1) __CUDAFFI_UNARY(fabs)
__CUDAFFI_UNARY(floor) __CUDAFFI_UNARY(ilogb) __CUDAFFI_UNARY(lgamma) __CUDAFFI_UNARY(llrint)
__CUDAFFI_UNARY(llround) __CUDAFFI_UNARY(log) __CUDAFFI_UNARY(log10) __CUDAFFI_UNARY(log1p)
__CUDAFFI_UNARY(log2) __CUDAFFI_UNARY(logb) __CUDAFFI_UNARY(lrint) __CUDAFFI_UNARY(lround)
__CUDAFFI_UNARY(nearbyint) __CUDAFFI_UNARY(rint) __CUDAFFI_UNARY(round) __CUDAFFI_UNARY(sin)
__CUDAFFI_UNARY(sinh) __CUDAFFI_UNARY(sqrt) __CUDAFFI_UNARY(tan) __CUDAFFI_UNARY(tanh)
__CUDAFFI_UNARY(tgamma) __CUDAFFI_UNARY(trunc) __CUDAFFI_UNARY(isfinite) __CUDAFFI_UNARY(isinf)
__CUDAFFI_UNARY(isnan) __CUDAFFI_UNARY(signbit)
__CUDAFFI_BINARY(atan2) __CUDAFFI_BINARY(copysign) __CUDAFFI_BINARY(fdim) __CUDAFFI_BINARY(fmax)
__CUDAFFI_BINARY(fmin) __CUDAFFI_BINARY(fmod) __CUDAFFI_BINARY(hypot) __CUDAFFI_BINARY(nextafter)
__CUDAFFI_BINARY(pow) __CUDAFFI_BINARY(remainder)
#undef __CUDAFFI_UNARY
#undef __CUDAFFI_BINARY
template <class __X, class __Y, class __Z, class = __cudaffi_wide<__X>, class = __cudaffi_wide<__Y>>
__device__ __cudaffi_wide<__Z> fma(__X __x, __Y __y, __Z __z) {
    return fma(double(__x), double(__y), double(__z));
}
template <class __X> __device__ __cudaffi_wide<__X> ldexp(__X __x, int __exponent) {
    return ldexp(double(__x), __exponent);
}

template <class __X, class = __cudaffi_wide<__X>> __device__ int fpclassify(__X __x) {
    const double __size = fabs(double(__x));
    const double __least =
        sizeof(__X) == sizeof(float) ? 1.1754943508222875e-38 : 2.2250738585072014e-308;
    if (isnan(__size)) return FP_NAN;
    if (isinf(__size)) return FP_INFINITE;
    return __size == 0 ? FP_ZERO : __size < __least ? FP_SUBNORMAL : FP_NORMAL;
}
template <class __X, class = __cudaffi_wide<__X>> __device__ bool isnormal(__X __x) {
    return fpclassify(__x) == FP_NORMAL;
}

#define __CUDAFFI_COMPARISON(__name, __test) \
    template <class __X, class __Y, class = __cudaffi_wide<__X>, class = __cudaffi_wide<__Y>> \
    __device__ bool __name(__X __x, __Y __y) { return __test; }
__CUDAFFI_COMPARISON(isgreater, __x > __y)
__CUDAFFI_COMPARISON(isgreaterequal, __x >= __y)
__CUDAFFI_COMPARISON(isless, __x < __y)
__CUDAFFI_COMPARISON(islessequal, __x <= __y)
__CUDAFFI_COMPARISON(islessgreater, __x < __y || __x > __y)
__CUDAFFI_COMPARISON(isunordered, isnan(__x) || isnan(__y))
#undef __CUDAFFI_COMPARISON
#endif
