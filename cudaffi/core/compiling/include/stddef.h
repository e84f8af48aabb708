// NVRTC declares size_t, ptrdiff_t and NULL itself.
#pragma once

// That of libcu++ is not a constant expression.
#undef offsetof
#define offsetof(type, member) ((size_t)__INTADDR__(&((type *)0)->member))

#if __cplusplus >= 201103L
typedef decltype(nullptr) nullptr_t;
typedef long double max_align_t;
#endif
