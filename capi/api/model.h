/* Model objects: a plan that C can run, a Python peer for all else, or both. */
#pragma once

#include <pthread.h>

#include "base/handle.h"
#include "base/profile.h"
#include "derivative_plans.h"
#include "native/bundle.h"
#include "native/native.h"

enum {
  FACT_ENGINE,
  FACT_REASON,
  FACT_DEVICE,
  FACT_FORMAT,
  FACT_HASH,
  FACT_RETURNS,
  FACT_SEED,
  FACTS
};

typedef struct retired_plan retired_plan;
typedef struct capture_folder capture_folder;

typedef struct {
  object base;
  uint64_t id; /* its one handle */
  native_settings settings;
  capture_folder *captures; /* NULL unless FERRULE_CAPTURE was set at load */
  bool native_only;         /* the native engine was asked for by name */
  bool follows_ftorch;      /* see ftorch_rules.h, as for the next two */
  bool writes_inputs;
  atomic_bool needs_fitting;
  _Atomic(native_plan *) plan;
  _Atomic(derivative_plans *) derivatives; /* NULL until one is added to this plan */
  atomic_bool awaits_examples;    /* the shapes of an uncovered call may let it be lowered */
  atomic_bool plan_is_old;        /* a trainer has changed the weights since it was packed */
  atomic_bool left_plan;          /* the last call went to the peer's engine */
  atomic_bool tracks_weights;     /* the caller trains it by `backward` */
  atomic_uint changes;            /* counts the times that its plan was outdated */
  _Atomic uint64_t taken_results; /* a bit for each that has been taken from a dict */
  atomic_int plan_users;          /* dicts that may yet run one of its plans */
  native_state state;
  /* A bundle gets its peer on first need, from these. The file may be gone by then. */
  bundle *bundle;
  bytes original; /* the model's file, if the bundle is an entry of the cache */
  char *preload;
  bool allow_pickle;
  bool has_seed; /* from the caller or the environment */
  int64_t seed;
  pthread_mutex_t attach_lock;

  pthread_mutex_t lock; /* guards the members below */
  char *facts[FACTS];
  retired_plan *retired;
} model;

/* An empty model. `options` has no NULL string. The caller releases `*result`, also on failure. */
ferrule_status model_new(const char *path, const ferrule_load_options *options, model **result);

/* Takes over `plan`, also on failure. NULL takes the model's plan away. */
ferrule_status model_install_plan(model *self, native_plan *plan);
ferrule_status model_install_derivative(model *self, const char *name, native_plan *plan);

/* Makes the seed one that the caller gave. */
ferrule_status model_keep_seed(model *self, int64_t seed);

/* Only sets the fact. */
ferrule_status model_show_seed(model *self, int64_t seed);

/* Loads a bundle's original model in the runtime, unless the model has a peer already. */
ferrule_status model_attach_peer(model *self);

/* Records a call that ran on the model's plan or, if it `left_plan`, on its peer's engine. */
void model_profile(model *self, profile_mark start, const char *action, bool left_plan);
