! Expands TEMPLATE for each pair of real kinds, X_KIND and Y_KIND, which PAIR names.
#define X_KIND real32
#define Y_KIND real32
#define PAIR real32real32
#include TEMPLATE
#undef X_KIND
#undef Y_KIND
#undef PAIR
#define X_KIND real32
#define Y_KIND real64
#define PAIR real32real64
#include TEMPLATE
#undef X_KIND
#undef Y_KIND
#undef PAIR
#define X_KIND real64
#define Y_KIND real64
#define PAIR real64real64
#include TEMPLATE
#undef X_KIND
#undef Y_KIND
#undef PAIR
#define X_KIND real64
#define Y_KIND real32
#define PAIR real64real32
#include TEMPLATE
#undef X_KIND
#undef Y_KIND
#undef PAIR
#undef TEMPLATE
