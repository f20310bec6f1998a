! Expands TEMPLATE for ranks 1 to 7: NDIMS, with the deferred shape COLONS.
#define NDIMS 1
#define COLONS :
#include TEMPLATE
#undef NDIMS
#undef COLONS
#define NDIMS 2
#define COLONS :,:
#include TEMPLATE
#undef NDIMS
#undef COLONS
#define NDIMS 3
#define COLONS :,:,:
#include TEMPLATE
#undef NDIMS
#undef COLONS
#define NDIMS 4
#define COLONS :,:,:,:
#include TEMPLATE
#undef NDIMS
#undef COLONS
#define NDIMS 5
#define COLONS :,:,:,:,:
#include TEMPLATE
#undef NDIMS
#undef COLONS
#define NDIMS 6
#define COLONS :,:,:,:,:,:
#include TEMPLATE
#undef NDIMS
#undef COLONS
#define NDIMS 7
#define COLONS :,:,:,:,:,:,:
#include TEMPLATE
#undef NDIMS
#undef COLONS
