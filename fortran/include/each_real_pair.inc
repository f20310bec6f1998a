! Expands TEMPLATE for each pair of real kinds, X_KIND and Y_KIND, which PAIR names.
#define PAIR JOIN(X_KIND,Y_KIND)
#define X_KIND real32
#define Y_KIND real32
#include TEMPLATE
#undef Y_KIND
#define Y_KIND real64
#include TEMPLATE
#undef X_KIND
#define X_KIND real64
#include TEMPLATE
#undef Y_KIND
#define Y_KIND real32
#include TEMPLATE
#undef X_KIND
#undef Y_KIND
#undef PAIR
#undef TEMPLATE
