#include "stream_locale.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stddef.h>
#include <string.h>

#include "base/error.h"
#include "libraries.h"

/* std::locale is one pointer. The padding has C return it through memory, as C++ does. */
typedef struct {
  void *implementation, *padding[3];
} cxx_locale;

#define BASIC_IOS "_ZNSt9basic_iosIcSt11char_traitsIcEE"
#define INIT BASIC_IOS "4initEPSt15basic_streambufIcS1_E"

static struct {
  void *library;
  const cxx_locale *classic;
  void (*copy_global)(cxx_locale *), (*destroy)(cxx_locale *);
  void (*init)(void *ios, void *buffer), (*set_buffer)(void *ios, void *buffer);
  cxx_locale (*imbue)(void *ios, const cxx_locale *);
} cxx;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool has_runtime, is_rebinding, has_failed;
static size_t libraries_seen;

static bool bind_runtime(void) {
  cxx.library = dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD);
  if (!cxx.library) return false;
  const cxx_locale *(*classic)(void) = dlsym(cxx.library, "_ZNSt6locale7classicEv");
  cxx.classic = classic ? classic() : NULL;
  cxx.copy_global = dlsym(cxx.library, "_ZNSt6localeC1Ev");
  cxx.destroy = dlsym(cxx.library, "_ZNSt6localeD1Ev");
  cxx.init = dlsym(cxx.library, INIT);
  cxx.set_buffer = dlsym(cxx.library, BASIC_IOS "5rdbufEPSt15basic_streambufIcS1_E");
  cxx.imbue = dlsym(cxx.library, BASIC_IOS "5imbueERKSt6locale");
  return cxx.classic && cxx.copy_global && cxx.destroy && cxx.init && cxx.set_buffer && cxx.imbue;
}

static void make_classic(void *ios) {
  cxx_locale previous = cxx.imbue(ios, cxx.classic);
  cxx.destroy(&previous);
}

/* Inlined constructors call this. The buffer may not be constructed yet, so it is set last. */
static void classic_init(void *ios, void *buffer) {
  cxx.init(ios, NULL);
  make_classic(ios);
  if (buffer) cxx.set_buffer(ios, buffer);
}

/* The constructors that are not inlined take at most three pointers or integers. */
typedef void (*constructor)(void *stream, void *, void *, void *);

/* clang-format off */
#define SLOTS(X)                                                                                  \
  X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15) X(16)     \
  X(17) X(18) X(19) X(20) X(21) X(22) X(23) X(24) X(25) X(26) X(27) X(28) X(29) X(30) X(31)
/* clang-format on */
enum { SLOT_COUNT = 32, VIRTUAL_BASE_OFFSET = -3 /* in the vtable, by the Itanium ABI */ };
static constructor originals[SLOT_COUNT];

#define DEFINE_WRAPPER(slot)                                                           \
  static void construct_##slot(void *stream, void *first, void *second, void *third) { \
    originals[slot](stream, first, second, third);                                     \
    make_classic((char *)stream + (*(ptrdiff_t **)stream)[VIRTUAL_BASE_OFFSET]);       \
  }
SLOTS(DEFINE_WRAPPER)

#define NAME_WRAPPER(slot) construct_##slot,
static const constructor wrappers[SLOT_COUNT] = {SLOTS(NAME_WRAPPER)};

static void *choose(const char *name, void *current, void *unused) {
  (void)unused;
  if (strcmp(name, INIT) == 0) return classic_init;
  bool is_stream = strncmp(name, "_ZNSt", 5) == 0 &&
                   (strstr(name, "stringstreamIcSt11char_traitsIcESaIcEEC1E") ||
                    strstr(name, "fstreamIcSt11char_traitsIcEEC1E"));
  constructor original = is_stream ? dlsym(cxx.library, name) : NULL;
  for (int slot = 0; original && slot < SLOT_COUNT; slot++) {
    if (!originals[slot]) originals[slot] = original;
    if (originals[slot] == original) return wrappers[slot];
  }
  return current;
}

static bool computes_models(const char *path) {
  const char *file = strrchr(path, '/');
  return file &&
         (strstr(file, "/libtorch") || strstr(file, "/libc10") || strstr(file, "onnxruntime"));
}

static void rebind_new_libraries(void) {
  pthread_mutex_lock(&lock);
  for (library each; library_at(libraries_seen, &each); libraries_seen++) {
    if (computes_models(each.path) && !library_rebind(&each, choose, NULL)) has_failed = true;
  }
  is_rebinding = true;
  pthread_mutex_unlock(&lock);
}

static void watch_global_locale(void) {
  if (!has_runtime || is_rebinding) return;
  cxx_locale global;
  cxx.copy_global(&global);
  bool is_classic = global.implementation == cxx.classic->implementation;
  cxx.destroy(&global);
  if (!is_classic) rebind_new_libraries();
}

ferrule_status stream_locale_check(void) {
  watch_global_locale();
  if (!has_failed) return FERRULE_OK;
  return fail(FERRULE_ERROR_RUNTIME,
              "The program has set a global C++ locale, under which torch misreads numbers, and "
              "torch cannot be kept from it here. Keep std::locale::classic() as the global one.");
}

void stream_locale_search(void) {
  pthread_mutex_lock(&lock);
  if (!has_runtime) has_runtime = bind_runtime();
  pthread_mutex_unlock(&lock);
  is_rebinding ? rebind_new_libraries() : watch_global_locale();
}
