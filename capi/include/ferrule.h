/* Ferrule: call machine-learned models from C, C++ and Fortran, in process.
 *
 * Rules for the whole interface:
 * - Every function returns a status, except the two that return constant or thread-local text.
 *   After a failure, ferrule_error_message() says what went wrong. Nothing is printed.
 * - Any function may be called from any thread.
 * - Handles start as {0}. A function that stores a handle through a pointer releases the live
 *   handle that it finds there, on success only. A stale or foreign handle is an error.
 * - Strings are UTF-8 and end in NUL. Flags are int32_t: zero is false.
 * - Text that comes back through `const char **` belongs to Ferrule, ends in NUL, and lasts until
 *   the same thread next asks for text. Its `size`, without the NUL, may be NULL.
 */
#ifndef FERRULE_H
#define FERRULE_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Statuses ---- */

typedef int32_t ferrule_status;

enum {
  FERRULE_OK = 0,
  FERRULE_ERROR_ARGUMENT = 1, /* a bad value, or a wrong number of arguments */
  FERRULE_ERROR_HANDLE = 2,   /* a null, stale or wrong-type handle */
  FERRULE_ERROR_SHAPE = 3,
  FERRULE_ERROR_DTYPE = 4, /* a wrong element type, or a value that overflows in a cast */
  FERRULE_ERROR_KEY = 5,   /* no such key, attribute or method */
  FERRULE_ERROR_FILE = 6,  /* a file that cannot be read, understood or written */
  FERRULE_ERROR_DEVICE = 7,
  FERRULE_ERROR_ENGINE = 8,   /* the engine cannot run this model or call */
  FERRULE_ERROR_MODEL = 9,    /* the model's own code failed */
  FERRULE_ERROR_RUNTIME = 10, /* Python or a package that the model needs cannot start */
  FERRULE_ERROR_MEMORY = 11
};

/* The message of this thread's last failure. It lasts until the thread's next call. */
const char *ferrule_error_message(void);

/* The library's version, as "major.minor.patch". */
const char *ferrule_version(void);

/* ---- Arrays: the caller's memory ---- */

enum {
  FERRULE_REAL32 = 1,
  FERRULE_REAL64 = 2,
  FERRULE_INT8 = 3,
  FERRULE_INT16 = 4,
  FERRULE_INT32 = 5,
  FERRULE_INT64 = 6,
  FERRULE_UINT8 = 7,
  FERRULE_BOOL = 8, /* one byte, 0 or 1 */
  FERRULE_REAL16 = 9,
  FERRULE_COMPLEX64 = 10, /* two real32 */
  FERRULE_COMPLEX128 = 11 /* two real64 */
};

enum { FERRULE_CPU = 0, FERRULE_CUDA = 1 };

enum { FERRULE_MAX_RANK = 15 };

/* Describes memory and owns none. Entries of `shape` and `strides` beyond `rank` are never read. */
typedef struct ferrule_array {
  void *data;      /* the element whose indices are all zero; may be NULL if there is none */
  const char *key; /* names a model's input or output; NULL or "" matches by position */
  int32_t dtype;
  int32_t rank;
  int32_t device_type;
  int32_t device_index;
  int64_t shape[FERRULE_MAX_RANK];
  int64_t strides[FERRULE_MAX_RANK]; /* in bytes; may be negative */
} ferrule_array;

/* Describes a contiguous row-major array in host memory, with no key. */
ferrule_status ferrule_array_init(ferrule_array *array, void *data, int32_t dtype, int32_t rank,
                                  const int64_t *shape);

/* ---- Tensors: arrays that outlive a call and take part in autograd ----
 * Their axes are always in torch's order. */

typedef struct ferrule_tensor {
  uint64_t id;
} ferrule_tensor;

/* Aliases the caller's memory, which must be there whenever the tensor's values are used. */
ferrule_status ferrule_tensor_borrow(const ferrule_array *array, int32_t requires_grad,
                                     ferrule_tensor *tensor);

/* Copies a host array into contiguous memory that the tensor owns. A live `tensor` that this
 * function made, with the same shape and dtype, keeps its memory if nothing else uses it. */
ferrule_status ferrule_tensor_copy(const ferrule_array *array, int32_t requires_grad,
                                   ferrule_tensor *tensor);

struct DLManagedTensorVersioned; /* from dlpack.h, version 1 */

/* Aliases a DLPack tensor in host or CUDA memory. On success Ferrule owns `managed`, and calls its
 * deleter once the memory is no longer used. With the read-only flag, a call that would write to
 * the tensor or to a view of it is an error, and ferrule_tensor_to_dlpack keeps the flag. */
ferrule_status ferrule_tensor_from_dlpack(struct DLManagedTensorVersioned *managed,
                                          int32_t requires_grad, ferrule_tensor *tensor);

/* Shares the tensor's memory, which lasts until the caller calls the deleter of `*managed`. */
ferrule_status ferrule_tensor_to_dlpack(ferrule_tensor tensor,
                                        struct DLManagedTensorVersioned **managed);

/* Fills in `array` with the tensor's own memory, which lasts while a handle or dict holds it. */
ferrule_status ferrule_tensor_describe(ferrule_tensor tensor, ferrule_array *array);

/* Copies the values into `array`, whose shape must match exactly. Real kinds convert. */
ferrule_status ferrule_tensor_read(ferrule_tensor tensor, const ferrule_array *array);

/* The value of a tensor with one element. */
ferrule_status ferrule_tensor_item(ferrule_tensor tensor, double *value);

/* The same values, contiguous and in host memory, still in the autograd graph. Copies only if it
 * must. */
ferrule_status ferrule_tensor_to_host(ferrule_tensor tensor, ferrule_tensor *result);

/* The same values outside any graph, on `device` (see ferrule_load_options). Copies only to change
 * device. */
ferrule_status ferrule_tensor_detach(ferrule_tensor tensor, const char *device,
                                     int32_t requires_grad, ferrule_tensor *result);

/* A view of `length` entries of `axis` from `start`, both zero-based. It stays in the graph. */
ferrule_status ferrule_tensor_narrow(ferrule_tensor tensor, int64_t axis, int64_t start,
                                     int64_t length, ferrule_tensor *result);

/* A view that repeats an axis of size 1 `extent` times. It stays in the graph. */
ferrule_status ferrule_tensor_expand(ferrule_tensor tensor, int64_t axis, int64_t extent,
                                     ferrule_tensor *result);

/* The differentiable scalar sum(values * weights). */
ferrule_status ferrule_tensor_weighted_sum(ferrule_tensor values, ferrule_tensor weights,
                                           ferrule_tensor *result);

/* A contiguous copy that stays in the graph, on `device`, or where it is if that is NULL or "". */
ferrule_status ferrule_tensor_clone(ferrule_tensor tensor, const char *device,
                                    ferrule_tensor *result);

/* Computes "negate", "sum" or "mean" of `first`, where `second` is {0}, or else "add", "subtract",
 * "multiply", "divide" or "power". Shapes broadcast and dtypes combine as in torch. The result is
 * in the graph, and later writes to the operands do not change its gradients. */
ferrule_status ferrule_tensor_apply(const char *operation, ferrule_tensor first,
                                    ferrule_tensor second, ferrule_tensor *result);

/* The same for the `loss` "mse", "l1" or "cross_entropy", whose target may hold classes that count
 * from 0. `reduction` is "mean", "sum" or "none". */
ferrule_status ferrule_tensor_loss(const char *loss, ferrule_tensor input, ferrule_tensor target,
                                   const char *reduction, ferrule_tensor *result);

/* Copies `source` into the memory of `target`, which takes its place in the graph. A parameter or a
 * tensor that was made with `requires_grad` only takes the values. Shapes must match, except that
 * a scalar fits shape [1]. Dtypes convert; a value that overflows is an error. */
ferrule_status ferrule_tensor_assign(ferrule_tensor target, ferrule_tensor source);

/* Takes a tensor out of its graph, and ends its `requires_grad`. A parameter stays as it is. */
ferrule_status ferrule_tensor_untrack(ferrule_tensor tensor);

/* Says that the caller has written to the tensor's memory. A computed tensor then leaves the graph,
 * and the model of a parameter sees the new values. */
ferrule_status ferrule_tensor_mark_written(ferrule_tensor tensor);

/* Whether the tensor was made with `requires_grad`, or computed from one that was. */
ferrule_status ferrule_tensor_requires_grad(ferrule_tensor tensor, int32_t *flag);

/* The values, device, dtype and shape as lines of text. */
ferrule_status ferrule_tensor_format(ferrule_tensor tensor, const char **text, int64_t *size);

/* Adds to the gradients of all that `tensor` was computed from. `outer_gradient` has the tensor's
 * shape, and may be {0} for a scalar. `retain_graph` allows another pass through the same graph. */
ferrule_status ferrule_tensor_backward(ferrule_tensor tensor, ferrule_tensor outer_gradient,
                                       int32_t retain_graph);

/* An independent, contiguous host copy of the accumulated gradient; an error if there is none. */
ferrule_status ferrule_tensor_gradient(ferrule_tensor tensor, ferrule_tensor *gradient);

/* Sets the accumulated gradient to zero, if there is one. */
ferrule_status ferrule_tensor_zero_gradient(ferrule_tensor tensor);

/* Releases and clears the handle. Releasing {0} does nothing. */
ferrule_status ferrule_tensor_release(ferrule_tensor *tensor);

/* ---- Dicts: tensors by key, in order of insertion ---- */

typedef struct ferrule_dict {
  uint64_t id;
} ferrule_dict;

/* An empty dict. */
ferrule_status ferrule_dict_create(ferrule_dict *dict);

/* A new dict that shares the tensors of `source`. */
ferrule_status ferrule_dict_clone(ferrule_dict source, ferrule_dict *result);

/* The dict keeps its own reference to the tensor. A key that is already there keeps its first
 * value unless `replace` is set. */
ferrule_status ferrule_dict_insert(ferrule_dict dict, const char *key, ferrule_tensor tensor,
                                   int32_t replace);

/* A new handle to the tensor under `key`, which outlives the dict. The caller releases it. */
ferrule_status ferrule_dict_get(ferrule_dict dict, const char *key, ferrule_tensor *tensor);

/* The number of entries. */
ferrule_status ferrule_dict_size(ferrule_dict dict, int64_t *size);

/* The key of the entry at the zero-based `index`. */
ferrule_status ferrule_dict_key(ferrule_dict dict, int64_t index, const char **key, int64_t *size);

/* Releases and clears the handle. Releasing {0} does nothing. */
ferrule_status ferrule_dict_release(ferrule_dict *dict);

/* ---- Models ---- */

typedef struct ferrule_model {
  uint64_t id;
} ferrule_model;

/* For `threads`: as many as CP2K's libtorch would take. That is FERRULE_THREADS, else
 * CP2K_TORCH_NUM_THREADS, else the host's OpenMP count, also under MPI. */
enum { FERRULE_THREADS_AS_CP2K = 0x7ffffff0 };

/* Start from {0}: NULL, "" and 0 mean the default. */
typedef struct ferrule_load_options {
  /* "cpu", "cuda", "cuda:N" or "ipu". Default: FERRULE_DEVICE, else the CPU. "auto" is like the
   * default, but ends on CUDA where there is one. */
  const char *device;
  /* "auto" or an engine's name, such as "native" or "torch". Default: FERRULE_ENGINE, else "auto".
   */
  const char *engine;
  /* How the axes of a ferrule_array map to the model's: "same" (default) or "reversed". */
  const char *axes;
  /* Python modules, .py files or shared libraries to load first, separated by commas. Those in
   * FERRULE_PRELOAD are loaded too. */
  const char *preload;
  /* Which model to take from a file that holds several. */
  const char *name;
  /* The Fortran handle of an MPI communicator. Rank 0 reads its file for all. */
  const int32_t *comm;
  /* The most threads that one call uses. Default: FERRULE_THREADS, else chosen for each call. */
  int32_t threads;
  /* Permits a format that needs unrestricted unpickling. */
  int32_t allow_pickle;
  /* Starts the model's own stream of random numbers; 0 is a seed like any other. Default:
   * FERRULE_SEED, else another one in each run. */
  const int64_t *seed;
  /* The least that the native engine may compute wide layers in: "model", "float32" or "bfloat16".
   * Default: FERRULE_PRECISION, else what a bundle was compiled with, else the model's own. */
  const char *precision;
  int64_t reserved[6];
} ferrule_load_options;

/* Loads the model in the file at `path`, in evaluation mode. `options` may be NULL. */
ferrule_status ferrule_model_load(const char *path, const ferrule_load_options *options,
                                  ferrule_model *model);

/* Runs the model on the caller's arrays, which are borrowed for this call only.
 *
 * An input with a key fills the parameter or dict entry of that name; the others fill parameters in
 * order. An array of rank 0 fills an int, float or bool parameter. Outputs without keys take all
 * results in order; outputs with keys take just those results (see ferrule_model_call). Shapes must
 * match exactly, and real kinds convert. Inputs never change, nor do outputs if the call fails. */
ferrule_status ferrule_model_forward(ferrule_model model, const ferrule_array *inputs,
                                     int32_t input_count, const ferrule_array *outputs,
                                     int32_t output_count);

/* The same, but only on the native engine, and only for a model that has no state and draws no
 * random numbers. Any other call fails with FERRULE_ERROR_ENGINE. */
ferrule_status ferrule_model_evaluate(ferrule_model model, const ferrule_array *inputs,
                                      int32_t input_count, const ferrule_array *outputs,
                                      int32_t output_count);

/* ferrule_model_forward for any method of the model. NULL means "forward". */
ferrule_status ferrule_model_forward_method(ferrule_model model, const char *method,
                                            const ferrule_array *inputs, int32_t input_count,
                                            const ferrule_array *outputs, int32_t output_count);

/* Runs `method` (NULL for "forward") on tensors, and replaces the entries of the live dict
 * `results`.
 *
 * `positional` fills parameters in order, where {0} stands for None. `named`, which may be {0},
 * fills parameters by name or is the model's dict parameter. A lone tensor comes back under
 * "output", the members of a tuple or list under "output_0", "output_1" and so on, and the entries
 * of a dict under their own keys. Results stay in the autograd graph. */
ferrule_status ferrule_model_call(ferrule_model model, const char *method,
                                  const ferrule_tensor *positional, int32_t positional_count,
                                  ferrule_dict named, ferrule_dict results);

/* Writes to `gradients` the derivative of sum(weights * outputs) with respect to inputs.
 *
 * `weights` are matched to the model's results as ferrule_model_forward matches outputs.
 * `gradients` are matched to `inputs` by key, or else to the real inputs in order, and have their
 * shapes. */
ferrule_status ferrule_model_gradient(ferrule_model model, const ferrule_array *inputs,
                                      int32_t input_count, const ferrule_array *weights,
                                      int32_t weight_count, const ferrule_array *gradients,
                                      int32_t gradient_count);

/* Writes to `tangents` how the results change as the inputs move along `directions`.
 *
 * `directions` are matched to `inputs` as gradients are, and the other inputs stay fixed.
 * `tangents` are matched to the model's results as outputs are. */
ferrule_status ferrule_model_tangent(ferrule_model model, const ferrule_array *inputs,
                                     int32_t input_count, const ferrule_array *directions,
                                     int32_t direction_count, const ferrule_array *tangents,
                                     int32_t tangent_count);

/* Writes the derivative of a result by an input, for each row: jacobian[row][i][j] is that of
 * y[row][i] by x[row][j]. With reversed axes the row comes last, and `i` still before `j`.
 *
 * Each of `row`, `i` and `j` may be any number of axes, which the array's shape tells. It is an
 * error if rows mix. Without keys, `jacobians` has for each real result in turn one for each of the
 * first real inputs. A key "result/input" names any pair. */
ferrule_status ferrule_model_jacobian(ferrule_model model, const ferrule_array *inputs,
                                      int32_t input_count, const ferrule_array *jacobians,
                                      int32_t jacobian_count);

/* ferrule_model_gradient with the model's results from the same pass in `outputs`, which may be
 * empty. No call for derivatives changes the model's state or its stream of random numbers. */
ferrule_status ferrule_model_gradient_with_outputs(
    ferrule_model model, const ferrule_array *inputs, int32_t input_count,
    const ferrule_array *weights, int32_t weight_count, const ferrule_array *gradients,
    int32_t gradient_count, const ferrule_array *outputs, int32_t output_count);

/* ferrule_model_tangent with the model's results. */
ferrule_status ferrule_model_tangent_with_outputs(
    ferrule_model model, const ferrule_array *inputs, int32_t input_count,
    const ferrule_array *directions, int32_t direction_count, const ferrule_array *tangents,
    int32_t tangent_count, const ferrule_array *outputs, int32_t output_count);

/* ferrule_model_jacobian with the model's results. */
ferrule_status ferrule_model_jacobian_with_outputs(ferrule_model model, const ferrule_array *inputs,
                                                   int32_t input_count,
                                                   const ferrule_array *jacobians,
                                                   int32_t jacobian_count,
                                                   const ferrule_array *outputs,
                                                   int32_t output_count);

/* Folds weights and attributes into the code of `forward` and of `method`, which may be NULL. It
 * may be called again. Attributes stay readable. */
ferrule_status ferrule_model_freeze(ferrule_model model, const char *method);

/* Stops autograd from tracking the model's weights, which is how a model is loaded. */
ferrule_status ferrule_model_disable_parameter_gradients(ferrule_model model);

/* Rewrites devices that are baked into the model's attributes and code to the one that it is on. */
ferrule_status ferrule_model_remap_devices(ferrule_model model);

/* A fact about the model, by `key`: "engine" (the one that ran last, or will run first), "reason"
 * (why that is not the native engine, or ""), "obstacles" (all such reasons, one a line), "device",
 * "format", "hash" (the file's SHA-256), "returns" ("dict" if `forward` returns one, else ""),
 * "seed" (the one that it was given, or chose because it may draw random numbers, else ""),
 * "compiler" (the version of Ferrule that made its plans), "kernels" (the native kernel set), or
 * "provenance" (one line for a run's log). */
ferrule_status ferrule_model_info(ferrule_model model, const char *key, const char **text,
                                  int64_t *size);

/* The metadata stored under `key`, which may hold any bytes. FERRULE_ERROR_KEY if there is none. */
ferrule_status ferrule_model_metadata(ferrule_model model, const char *key, const char **text,
                                      int64_t *size);

/* The same from a file, without loading the model or running any of its code. */
ferrule_status ferrule_file_metadata(const char *path, const char *key, const char **text,
                                     int64_t *size);

/* An integer or boolean attribute. A `key` such as "encoder.width" reaches into submodules. */
ferrule_status ferrule_model_attribute_int(ferrule_model model, const char *key, int64_t *value);

/* A real or integer attribute. */
ferrule_status ferrule_model_attribute_real(ferrule_model model, const char *key, double *value);

/* A string attribute if `index` is -1, else the zero-based entry of a list of strings. */
ferrule_status ferrule_model_attribute_text(ferrule_model model, const char *key, int64_t index,
                                            const char **text, int64_t *size);

/* The length of a list attribute. */
ferrule_status ferrule_model_attribute_length(ferrule_model model, const char *key,
                                              int64_t *length);

/* A contiguous host copy of a tensor attribute or of a list of numbers. The caller releases it. */
ferrule_status ferrule_model_attribute_tensor(ferrule_model model, const char *key,
                                              ferrule_tensor *tensor);

/* Writes all that calls have changed in the model, with its stream of random numbers, to a file,
 * for a simulation's restart. */
ferrule_status ferrule_model_save_state(ferrule_model model, const char *path);

/* Continues from a file that ferrule_model_save_state wrote for the same model. */
ferrule_status ferrule_model_restore_state(ferrule_model model, const char *path);

/* Goes back to the state and the seed that the model had when it was loaded. */
ferrule_status ferrule_model_reset_state(ferrule_model model);

/* Releases and clears the handle. Calls under way on other threads finish first. */
ferrule_status ferrule_model_release(ferrule_model *model);

/* ---- Graphs on many ranks: see docs/graphs.md ----
 * A rank passes its own nodes, and its own edges. One index may also name the nodes of its halo,
 * which other ranks own, by the numbers that follow those of its own nodes. */

/* What the host is to do with `rows`, which has `width` adjacent values in each row. */
enum {
  FERRULE_EXCHANGE_FORWARD = 0, /* copy to each halo node's row that of its owner */
  FERRULE_EXCHANGE_BACK = 1,    /* add each halo node's row to that of its owner */
  FERRULE_EXCHANGE_SUM = 2      /* replace the one row by its sum over all ranks */
};

typedef struct ferrule_halo {
  /* The key of that index, such as "neighbours", or one row of it, such as "edge_index[1]". */
  const char *index;
  int64_t own_count, halo_count;
  /* Called on the caller's thread, alike on all ranks. But for a sum, `rows` has the own nodes and
   * then the halo's. It returns 0, or else makes the call fail. */
  int32_t (*exchange)(void *context, int32_t way, double *rows, int64_t width);
  void *context;
} ferrule_halo;

/* ferrule_model_forward on this rank's part of a graph, on the native engine alone. All ranks make
 * the same call, and all succeed or all fail. A result with no row for each node or edge is the
 * rank's share: the ranks' values add up to the model's. */
ferrule_status ferrule_model_forward_split(ferrule_model model, const ferrule_halo *halo,
                                           const ferrule_array *inputs, int32_t input_count,
                                           const ferrule_array *outputs, int32_t output_count);

/* The same for ferrule_model_gradient_with_outputs. */
ferrule_status ferrule_model_gradient_split(ferrule_model model, const ferrule_halo *halo,
                                            const ferrule_array *inputs, int32_t input_count,
                                            const ferrule_array *weights, int32_t weight_count,
                                            const ferrule_array *gradients, int32_t gradient_count,
                                            const ferrule_array *outputs, int32_t output_count);

/* The same for ferrule_model_tangent_with_outputs. */
ferrule_status ferrule_model_tangent_split(ferrule_model model, const ferrule_halo *halo,
                                           const ferrule_array *inputs, int32_t input_count,
                                           const ferrule_array *directions, int32_t direction_count,
                                           const ferrule_array *tangents, int32_t tangent_count,
                                           const ferrule_array *outputs, int32_t output_count);

/* ---- Collectives: see docs/mpi.md ----
 * `comm` is the Fortran handle of the host's MPI communicator: in C, MPI_Comm_c2f(comm). All of its
 * ranks make the same call, with arrays of one dtype and shape, and all succeed or all fail. The
 * calls work in place. Host memory goes through MPI, and CUDA memory through NCCL. */

/* Replaces each rank's values by the "sum", "prod", "min" or "max" over all ranks. */
ferrule_status ferrule_array_all_reduce(const ferrule_array *array, const char *operation,
                                        int32_t comm);

/* The same on rank `root` only. The others keep their values. */
ferrule_status ferrule_array_reduce(const ferrule_array *array, const char *operation, int32_t root,
                                    int32_t comm);

/* Replaces each rank's values by those of rank `root`. */
ferrule_status ferrule_array_broadcast(const ferrule_array *array, int32_t root, int32_t comm);

/* ferrule_array_all_reduce on a tensor's memory. Autograd does not see it. */
ferrule_status ferrule_tensor_all_reduce(ferrule_tensor tensor, const char *operation,
                                         int32_t comm);

/* ferrule_array_reduce on a tensor's memory. */
ferrule_status ferrule_tensor_reduce(ferrule_tensor tensor, const char *operation, int32_t root,
                                     int32_t comm);

/* ferrule_array_broadcast on a tensor's memory. */
ferrule_status ferrule_tensor_broadcast(ferrule_tensor tensor, int32_t root, int32_t comm);

/* Succeeds if `status` is FERRULE_OK on all ranks, and else fails on all with such a rank's status
 * and message. A rank that has failed may call this in place of any call that takes `comm`. */
ferrule_status ferrule_comm_agree(int32_t comm, ferrule_status status, const char *message);

/* ---- Trainers: see docs/trainer.md ---- */

typedef struct ferrule_trainer {
  uint64_t id;
} ferrule_trainer;

/* Such as {"optimizer", .text = "sgd"} or {"momentum", 0.9}. A list is one for each entry. */
typedef struct ferrule_setting {
  const char *key;
  double number; /* read if `text` is NULL */
  const char *text;
} ferrule_setting;

/* A trainer that changes the weights of `model`, and keeps it alive. A setting that is unknown or
 * does not apply is an error. With `comm`, which may be NULL, all its ranks start from the weights
 * of rank 0, make this call, steps, updates, saves, restores and exports together, and all succeed
 * or all fail. */
ferrule_status ferrule_trainer_create(ferrule_model model, const ferrule_setting *settings,
                                      int32_t setting_count, const int32_t *comm,
                                      ferrule_trainer *trainer);

/* One step on a batch, whose loss before the step goes to `loss` unless that is NULL. Inputs and
 * targets are matched as in ferrule_model_forward. A failure, such as a loss or gradient that is
 * not finite, changes nothing. */
ferrule_status ferrule_trainer_step(ferrule_trainer trainer, const ferrule_array *inputs,
                                    int32_t input_count, const ferrule_array *targets,
                                    int32_t target_count, double *loss);

/* The same with a mask for each target: a real factor for each of its elements. Where that is 0 the
 * target is not read, and a mean is over the sum of the factors. `masks` may be NULL. */
ferrule_status ferrule_trainer_step_masked(ferrule_trainer trainer, const ferrule_array *inputs,
                                           int32_t input_count, const ferrule_array *targets,
                                           int32_t target_count, const ferrule_array *masks,
                                           double *loss);

/* As ferrule_model_gradient, and adds the derivative of sum(weights * results) by the parameters to
 * the trainer's gradient. A rank may call it any number of times by itself. */
ferrule_status ferrule_trainer_backward(ferrule_trainer trainer, const ferrule_array *inputs,
                                        int32_t input_count, const ferrule_array *weights,
                                        int32_t weight_count, const ferrule_array *gradients,
                                        int32_t gradient_count);

/* Sums the trainer's gradient over the ranks, clips it and applies it. */
ferrule_status ferrule_trainer_update(ferrule_trainer trainer);

/* Writes a checkpoint, whole or not at all. With `comm`, only rank 0 opens a file. */
ferrule_status ferrule_trainer_save(ferrule_trainer trainer, const char *path);

/* Continues from a checkpoint, with the learning rate and schedule that it was saved with. */
ferrule_status ferrule_trainer_restore(ferrule_trainer trainer, const char *path);

/* Writes the trained model: as a torch.export program if `path` ends in ".pt2", as a bundle if it
 * ends in ".fpef", else as TorchScript. */
ferrule_status ferrule_trainer_export(ferrule_trainer trainer, const char *path);

/* ferrule_comm_agree for a trainer's ranks. One that has failed may call it in place of a step. */
ferrule_status ferrule_trainer_agree(ferrule_trainer trainer, ferrule_status status,
                                     const char *message);

/* A fact by `key`: "steps", "updates", "learning_rate" (of the next update) or "joins_batches". */
ferrule_status ferrule_trainer_get(ferrule_trainer trainer, const char *key, double *value);

/* Text by `key`: "engine", which ran the last call or will run the first, or the "reason" why that
 * is not the native one. */
ferrule_status ferrule_trainer_info(ferrule_trainer trainer, const char *key, const char **text,
                                    int64_t *size);

/* Changes a setting such as "learning_rate". All ranks must do so between the same two steps. */
ferrule_status ferrule_trainer_set(ferrule_trainer trainer, const char *key, double value);

/* Releases and clears the handle. Releasing {0} does nothing. */
ferrule_status ferrule_trainer_release(ferrule_trainer *trainer);

/* ---- Training in the caller's own loop ----
 * After any of the first three calls, autograd tracks the weights that a trainer would train. */

/* Runs the model in torch, and assigns its results to `outputs` as ferrule_tensor_assign does: with
 * their graph if `keep_graph` is set. With `training`, this call is in training mode. */
ferrule_status ferrule_model_forward_tensors(ferrule_model model, const ferrule_tensor *inputs,
                                             int32_t input_count, const ferrule_tensor *outputs,
                                             int32_t output_count, int32_t keep_graph,
                                             int32_t training);

/* Has ferrule_model_forward and ferrule_model_forward_tensors follow FTorch's rules on this model
 * from now on. Too few outputs take the first results. A result fills an output that has more axes
 * of extent 1. What the model writes to an input is written to the caller's, and `*writes_inputs`
 * says whether it may. Call it straight after a load with the axes "same". */
ferrule_status ferrule_model_follow_ftorch(ferrule_model model, int32_t *writes_inputs);

/* A new dict of the model's own parameters by name. They keep the model alive. */
ferrule_status ferrule_model_parameters(ferrule_model model, ferrule_dict *parameters);

/* Writes the model with its present weights as ferrule_trainer_export does, whole or not at all. */
ferrule_status ferrule_model_save(ferrule_model model, const char *path);

typedef struct ferrule_optimizer {
  uint64_t id;
} ferrule_optimizer;

/* An optimizer that keeps `parameters` alive. Its settings are those of a trainer that concern it:
 * "optimizer", "learning_rate", and the ones that belong to that optimizer. */
ferrule_status ferrule_optimizer_create(const ferrule_tensor *parameters, int32_t parameter_count,
                                        const ferrule_setting *settings, int32_t setting_count,
                                        ferrule_optimizer *optimizer);

/* Updates in place the parameters that ferrule_tensor_backward has reached. */
ferrule_status ferrule_optimizer_step(ferrule_optimizer optimizer);

/* Sets the gradients of all its parameters to zero. */
ferrule_status ferrule_optimizer_zero_gradients(ferrule_optimizer optimizer);

/* Releases and clears the handle. Releasing {0} does nothing. */
ferrule_status ferrule_optimizer_release(ferrule_optimizer *optimizer);

/* ---- Devices and diagnostics ---- */

/* The number of CUDA devices that torch can use. */
ferrule_status ferrule_cuda_count(int32_t *count);

/* The number of IPUs that this process can use: 0 without the Poplar SDK. */
ferrule_status ferrule_ipu_count(int32_t *count);

/* Queues this thread's later work on the cudaStream_t `stream` of CUDA device `device_index`. Calls
 * then return without waiting for results in device arrays. With NULL, the default, work goes to
 * the default stream and calls wait. */
ferrule_status ferrule_cuda_set_stream(int32_t device_index, void *stream);

/* Allows or forbids TF32 arithmetic in cuBLAS and cuDNN, for the whole process. */
ferrule_status ferrule_cuda_allow_tf32(int32_t allow);

/* The number of live handles of all types, for finding leaks. */
ferrule_status ferrule_handle_count(int64_t *count);

#ifdef __cplusplus
}
#endif

#endif
