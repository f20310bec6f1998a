/* A model: one store of numbers, one table of programs, and a peer in Python once one is needed.
 * The peer compiles, and runs the calls that no plan takes on a copy of the numbers.
 *
 * A model that starts from a bundle or from the cache is ALONE. It gets its peer for good when a
 * call first needs Python, and any other model gets it at load. Its numbers are in one of these
 * states:
 *
 *   OWNED         The store has the true values. Any number of native calls may be running.
 *   STATE LENT    The peer has taken the state, to run a call or a restart on it. Plans that use no
 *                 state still run.
 *   WEIGHTS LENT  The peer may have changed anything, as in a step of training. No plan starts.
 *   CHANGING      One thread is writing to the store or emptying the table. No plan is running.
 *
 * The peer borrows when it needs to, and gives nothing back until a native call finds something
 * lent. That call has it given back, by way of CHANGING, and then tries again. So the two sides
 * never hold one lock, and a loop that stays on one side copies nothing. loans.c makes these moves.
 *
 * A call counts as running while it is inside the model's handle. So it steps out of the handle
 * before it waits for Python or for a change: see dispatch.h. */
#pragma once

#include <pthread.h>

#include "base/handle.h"
#include "base/profile.h"
#include "files.h"
#include "programs.h"
#include "store.h"

enum {
  FACT_ENGINE, /* the peer's */
  FACT_REASON,
  FACT_OBSTACLES,
  FACT_DEVICE,
  FACT_FORMAT,
  FACT_HASH,
  FACT_RETURNS,
  FACT_SEED,
  FACT_COMPILER,
  FACTS
};

/* Bits that keep plans from starting. */
enum { WEIGHTS_LENT = 1, CHANGING = 2 };

/* Where a call ran. */
typedef enum {
  RAN_ON_PLAN,
  RAN_REFUSED,     /* in the peer, since the compiler refused it */
  RAN_BEYOND_PLANS /* in the peer, since no plan could do such a thing */
} call_place;

typedef struct capture_folder capture_folder;

/* Work that a finished call has left for later, which needs the plans and weights of its time. */
typedef struct unfinished {
  struct unfinished *next;
  void (*finish)(struct unfinished *);
} unfinished;

typedef struct model {
  object base;
  _Atomic uint64_t id; /* its one handle */
  atomic_uint holds;
  programs programs;
  store store;
  model_files files;

  /* What it was loaded with. */
  native_settings settings;
  bool native_only; /* the native engine was asked for by name */
  char *preload;
  bool allow_pickle;
  bool has_seed; /* from the caller or the environment */
  int64_t seed;
  int64_t first_draw;       /* see base/seed.h */
  capture_folder *captures; /* NULL unless FERRULE_CAPTURE was set */

  /* What its callers have shown that they do. */
  struct {
    bool is_on, writes_inputs;
    atomic_bool needs_fitting;
  } ftorch;                       /* see api/ftorch_rules.h */
  atomic_bool tracks_weights;     /* they train it by `backward` */
  _Atomic uint64_t taken_results; /* a bit for each that has been taken from a dict */

  _Atomic call_place last_call;
  atomic_uint generation; /* counts the times that its weights were lent or replaced */

  pthread_mutex_t attach_lock; /* taken first, while it gets its peer or must not get one */
  native_state own_weights;    /* replaced here, for the peer to take before it next runs */
  bool has_forgotten;          /* those have outdated its plans, which the peer must be told */
  atomic_bool has_learned;     /* there are such weights */

  pthread_mutex_t change_lock; /* then this, for all of CHANGING */

  pthread_mutex_t lock; /* and last this, to use the files, to add to the table, and for these: */
  char *facts[FACTS];
  unfinished *unfinished;
  atomic_bool is_never_native; /* the peer has refused all calls */
} model;

/* An empty model. `options` has no NULL string. The caller releases `*result`, also on failure. */
ferrule_status model_new(const char *path, const ferrule_load_options *options, model **result);

/* The program of `forward`, if a call may start on it at once. */
static inline const native_plan *model_forward_program(const model *self) {
  return self->holds ? NULL : self->programs.forward;
}

/* Makes the seed one that the caller gave. */
ferrule_status model_keep_seed(model *self, int64_t seed);

/* Only sets the fact. */
ferrule_status model_show_seed(model *self, int64_t seed);

/* Loads the original model in the runtime, unless the model has a peer already. Either way the
 * peer gets the weights that were replaced here. */
ferrule_status model_attach_peer(model *self);

/* If its bundle was made for training: opens all of that, and finds the description of its
 * parameters. Otherwise NATIVE_NOT_COVERED. */
ferrule_status model_open_training(model *self, bytes *description);

typedef ferrule_status model_work(void *context);

/* Gives weights new values, and derives all that follows from them. The store must have the packers
 * of all its forms. The caller is not inside the handle. Unless `work` is NULL it comes first, with
 * the store locked and no plan running, and may write to those that lie in the store itself. */
ferrule_status model_learn(model *self, const ferrule_array *weights, int32_t count,
                           model_work *work, void *context);

void model_profile(model *self, profile_mark start, const char *action, bool is_native);
