! Expands TEMPLATE for each element type that a view can have: ELEMENT, which DTYPE names.
#define DTYPE real32
#define ELEMENT real(c_float)
#include TEMPLATE
#undef DTYPE
#undef ELEMENT
#define DTYPE real64
#define ELEMENT real(c_double)
#include TEMPLATE
#undef DTYPE
#undef ELEMENT
#define DTYPE int8
#define ELEMENT integer(c_int8_t)
#include TEMPLATE
#undef DTYPE
#undef ELEMENT
#define DTYPE int16
#define ELEMENT integer(c_int16_t)
#include TEMPLATE
#undef DTYPE
#undef ELEMENT
#define DTYPE int32
#define ELEMENT integer(c_int32_t)
#include TEMPLATE
#undef DTYPE
#undef ELEMENT
#define DTYPE int64
#define ELEMENT integer(c_int64_t)
#include TEMPLATE
#undef DTYPE
#undef ELEMENT
#define DTYPE bool
#define ELEMENT logical(c_bool)
#include TEMPLATE
#undef DTYPE
#undef ELEMENT
#define DTYPE complex64
#define ELEMENT complex(c_float)
#include TEMPLATE
#undef DTYPE
#undef ELEMENT
#define DTYPE complex128
#define ELEMENT complex(c_double)
#include TEMPLATE
#undef DTYPE
#undef ELEMENT
#undef TEMPLATE
