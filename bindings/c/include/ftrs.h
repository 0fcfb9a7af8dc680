// Prediction with ftrs and fastText models.
//
// Any number of threads may use one model at once. Only ftrs_free_model needs exclusive access.
//
// A function that can fail returns FTRS_STATUS_OK or an error code. On failure it writes a message
// to `error`, which may be NULL. No function retains a pointer that it is given.
//
// A text is UTF-8 with a length in bytes, and needs no terminator. An array of length 0 may be NULL.

#ifndef FTRS_H
#define FTRS_H

// Generated from src/lib.rs. In bindings/, run: cargo run -p ftrs-generate header c/include/ftrs.h

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A flag for loading: a case-sensitive classifier, such as lid.176, lowercases every text.
#define FTRS_LOAD_LOWERCASE 1

// The result of a call.
typedef enum {
  // The call succeeded.
  FTRS_STATUS_OK = 0,
  // An argument is invalid, or the model does not support the call.
  FTRS_STATUS_INVALID_ARGUMENT = 1,
  // The file cannot be read.
  FTRS_STATUS_IO_ERROR = 2,
  // The bytes are not a valid model, or its weights are not finite.
  FTRS_STATUS_INVALID_MODEL = 3,
  // There is not enough memory for the model.
  FTRS_STATUS_OUT_OF_MEMORY = 4,
  // A bug in ftrs.
  FTRS_STATUS_INTERNAL_ERROR = 5,
} FtrsStatus;

// A loaded model.
typedef struct FtrsModel FtrsModel;

// The description of a failure. The caller owns it, and has nothing to free.
typedef struct {
  // NUL-terminated UTF-8, truncated to fit.
  char message[1024];
} FtrsError;

// One predicted label.
typedef struct {
  // The label's name, as `ftrs_get_label` returns it.
  const char *label;
  // The label's index, from 0.
  uint32_t label_id;
  // The label's probability.
  float probability;
} FtrsPrediction;

// One text of a batch.
typedef struct {
  // The first byte.
  const char *data;
  // The number of bytes.
  size_t length;
} FtrsText;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Loads the `.bin` or `.ftz` file at `path`, and stores the model in `*model`, or NULL on failure.
// `flags` is 0 or `FTRS_LOAD_LOWERCASE`.
//
// # Safety
// `path` is NUL-terminated UTF-8.
FtrsStatus ftrs_load_model(const char *path, uint32_t flags, FtrsModel **model, FtrsError *error);

// Like `ftrs_load_model`, for the contents of a model file. The bytes are copied.
//
// # Safety
// `bytes` points to `length` bytes.
FtrsStatus ftrs_load_model_from_bytes(const uint8_t *bytes,
                                      size_t length,
                                      uint32_t flags,
                                      FtrsModel **model,
                                      FtrsError *error);

// Frees `model`, which may be NULL, and the names of its labels.
void ftrs_free_model(FtrsModel *model);

// Returns the number of labels, or 0 if `model` is NULL.
size_t ftrs_get_label_count(const FtrsModel *model);

// Returns a label's name, or NULL if `label_id` is out of range. The name is NUL-terminated UTF-8
// with no `__label__` prefix and no percent escapes, and is valid until the model is freed.
const char *ftrs_get_label(const FtrsModel *model, size_t label_id);

// Returns the number of components of an embedding, or 0 if `model` is NULL.
size_t ftrs_get_dimension(const FtrsModel *model);

// Writes the `k` most probable labels of `text` to `predictions`, in descending order, and their
// number to `*prediction_count`. Labels whose probability is below `threshold` are omitted.
//
// # Safety
// `text` points to `length` bytes, and `predictions` to `k` elements.
FtrsStatus ftrs_predict(const FtrsModel *model,
                        const char *text,
                        size_t length,
                        size_t k,
                        float threshold,
                        FtrsPrediction *predictions,
                        size_t *prediction_count,
                        FtrsError *error);

// Like `ftrs_predict` for each of `texts`, on the calling thread. The labels of `texts[i]` start at
// `predictions[i * k]`, and their number is `prediction_counts[i]`.
//
// # Safety
// `texts` and `prediction_counts` point to `text_count` elements, and `predictions` to
// `text_count * k`.
FtrsStatus ftrs_predict_batch(const FtrsModel *model,
                              const FtrsText *texts,
                              size_t text_count,
                              size_t k,
                              float threshold,
                              FtrsPrediction *predictions,
                              size_t *prediction_counts,
                              FtrsError *error);

// Returns whether `model` supports `ftrs_score_in_scope`.
bool ftrs_has_scope(const FtrsModel *model);

// Writes to `scores`, for each of `texts`, the fraction of held-out training examples that are less
// typical. A cutoff of 0.05 rejects about 5% of in-scope text.
//
// # Safety
// `texts` and `scores` point to `text_count` elements.
FtrsStatus ftrs_score_in_scope(const FtrsModel *model,
                               const FtrsText *texts,
                               size_t text_count,
                               float *scores,
                               FtrsError *error);

// Writes the sentence vector of `text` to `vector`.
//
// # Safety
// `text` points to `length` bytes, and `vector` to `ftrs_get_dimension(model)` elements.
FtrsStatus ftrs_embed_text(const FtrsModel *model,
                           const char *text,
                           size_t length,
                           float *vector,
                           FtrsError *error);

// Writes the word vector of `text`, which is one word, to `vector`.
//
// # Safety
// `text` points to `length` bytes, and `vector` to `ftrs_get_dimension(model)` elements.
FtrsStatus ftrs_embed_word(const FtrsModel *model,
                           const char *text,
                           size_t length,
                           float *vector,
                           FtrsError *error);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* FTRS_H */
