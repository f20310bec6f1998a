#include "cache.h"

#include <build_name.h> /* which the build writes */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/options.h"
#include "for_python.h"

enum { DEFAULT_MEGABYTES = 1024 };

/* Negative if the setting is no size. */
static int64_t most_bytes(void) {
  const option_word setting = word_from_environment("FERRULE_PLAN_CACHE");
  if (!*setting.text) return (int64_t)DEFAULT_MEGABYTES << 20;
  if (!strcmp(setting.text, "off")) return 0;
  char *end;
  const long long megabytes = strtoll(setting.text, &end, 10);
  return *end || megabytes < 0 || megabytes > INT32_MAX ? -1 : megabytes << 20;
}

/* Negative if the setting is neither. */
static int sharing(void) {
  static const char *const words[] = {"0", "1", "off", "on", "no", "yes", "false", "true", ""};
  const option_word setting = word_from_environment("FERRULE_SHARE_WEIGHTS");
  for (size_t i = 0; i < sizeof words / sizeof *words; i++) {
    if (!strcmp(setting.text, words[i])) return i % 2;
  }
  return -1;
}

ferrule_status cache_check_settings(void) {
  if (most_bytes() < 0) {
    return fail(FERRULE_ERROR_ARGUMENT,
                "FERRULE_PLAN_CACHE is \"%s\". Set it to a number of megabytes, or to off.",
                getenv("FERRULE_PLAN_CACHE"));
  }
  if (sharing() < 0) {
    return fail(FERRULE_ERROR_ARGUMENT, "FERRULE_SHARE_WEIGHTS is \"%s\". Set it to 1 or 0.",
                getenv("FERRULE_SHARE_WEIGHTS"));
  }
  return FERRULE_OK;
}

bool cache_is_on(void) { return most_bytes() > 0; }

bool weights_are_shared(void) { return sharing() == 1; }

int64_t ferrule_internal_cache_entry(const char *key, char *path, size_t room) {
  char root[PATH_MAX];
  const char *below = "";
  if (!text_from_environment("FERRULE_CACHE", root, sizeof root)) {
    bool has_own = text_from_environment("XDG_CACHE_HOME", root, sizeof root);
    if ((!has_own && !text_from_environment("HOME", root, sizeof root)) || *root != '/') return 0;
    below = has_own ? "/ferrule" : "/.cache/ferrule";
  }
  const int length = snprintf(path, room, "%s%s/plans/%s-%s.fpef", root, below, key, BUILD_NAME);
  return length > 0 && (size_t)length < room && cache_is_on() ? most_bytes() : 0;
}

bundle *cache_find(const char *path, const char *digest, const char *precision) {
  char entry[PATH_MAX], key[160];
  snprintf(key, sizeof key, "%s-%s", digest, *precision ? precision : "model");
  if (!ferrule_internal_cache_entry(key, entry, sizeof entry)) return NULL;
  const int file = open(entry, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  bundle *found = NULL;
  bytes own;
  if (file < 0 || bundle_open(path, file, weights_are_shared(), &found) != FERRULE_OK) return NULL;
  if (bundle_find(found, BLOB_FACT, "key", &own) && own.size == strlen(key) &&
      !memcmp(own.data, key, own.size)) {
    return found;
  }
  bundle_close(found);
  return NULL;
}

bool preloads_something(const char *option) {
  const char *variable = getenv("FERRULE_PRELOAD");
  return *option || (variable && variable[strspn(variable, ", \t")]);
}
