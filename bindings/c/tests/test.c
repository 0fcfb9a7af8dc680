// Tests the library through its header. Usage: test CLASSIFIER WORD_VECTORS
// Output arrays are on the heap and have their exact size, so that valgrind detects any overrun.
#undef NDEBUG
#include <assert.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ftrs.h"

enum { TEXT_COUNT = 5, K = 2, THREAD_COUNT = 8 };
#define TEXT(literal) {literal, sizeof(literal) - 1}
static const FtrsText texts[TEXT_COUNT] = {
    TEXT("I need a REFUND"), TEXT("我的包裹还没到"), TEXT("invalid \xff\xfe UTF-8"),
    TEXT("NUL\0and\nnewline"), {NULL, 0}};

static const char *classifier_path;
static FtrsModel *classifier;
static FtrsPrediction expected[TEXT_COUNT * K];
static size_t expected_counts[TEXT_COUNT];
static FtrsError error;

#define ASSERT_OK(call) assert((call) == FTRS_STATUS_OK)
#define ASSERT_ERROR(call, status, part) assert((call) == (status) && strstr(error.message, part))
#define ASSERT_INVALID(call, part) ASSERT_ERROR(call, FTRS_STATUS_INVALID_ARGUMENT, part)

static void assert_expected_predictions(const FtrsModel *model) {
  FtrsPrediction *actual = malloc(K * sizeof *actual);
  for (size_t i = 0; i < TEXT_COUNT; i++) {
    size_t count;
    ASSERT_OK(ftrs_predict(model, texts[i].data, texts[i].length, K, 0, actual, &count, NULL));
    assert(count == K && count == expected_counts[i]);
    for (size_t rank = 0; rank < count; rank++) {
      assert(actual[rank].label == ftrs_get_label(model, actual[rank].label_id));
      assert(strcmp(actual[rank].label, expected[i * K + rank].label) == 0);
      assert(actual[rank].probability == expected[i * K + rank].probability);
    }
  }
  free(actual);
}

static void test_loading_from_bytes(void) {
  FILE *file = fopen(classifier_path, "rb");
  fseek(file, 0, SEEK_END);
  size_t length = ftell(file);
  uint8_t *bytes = malloc(length);
  rewind(file);
  assert(fread(bytes, 1, length, file) == length);
  fclose(file);

  FtrsModel *model = classifier;
  ASSERT_ERROR(ftrs_load_model_from_bytes(bytes, length / 2, 0, &model, &error),
               FTRS_STATUS_INVALID_MODEL, "truncated");
  assert(model == NULL);
  ASSERT_OK(ftrs_load_model_from_bytes(bytes, length, 0, &model, &error));
  free(bytes);
  assert_expected_predictions(model);
  ftrs_free_model(model);
}

static void test_loading_errors(void) {
  FtrsModel *model;
  ASSERT_ERROR(ftrs_load_model("missing.bin", 0, &model, &error), FTRS_STATUS_IO_ERROR,
               "missing.bin: No such file");
  assert(ftrs_load_model("missing.bin", 0, &model, NULL) == FTRS_STATUS_IO_ERROR);
  ASSERT_ERROR(ftrs_load_model(".", 0, &model, &error), FTRS_STATUS_IO_ERROR, "not a regular file");
  ASSERT_ERROR(ftrs_load_model(__FILE__, 0, &model, &error), FTRS_STATUS_INVALID_MODEL, "test.c: ");
  ASSERT_ERROR(ftrs_load_model_from_bytes(NULL, 0, 0, &model, &error), FTRS_STATUS_INVALID_MODEL,
               "It is empty");
  ASSERT_INVALID(ftrs_load_model(NULL, 0, &model, &error), "path is NULL");
  ASSERT_INVALID(ftrs_load_model(classifier_path, 0, NULL, &error), "model is NULL");
  ASSERT_INVALID(ftrs_load_model(classifier_path, 1024, &model, &error), "flags");
  ASSERT_INVALID(ftrs_load_model_from_bytes(NULL, 9, 0, &model, &error), "bytes is NULL");
}

static void test_prediction_errors(void) {
  FtrsPrediction output[2];
  FtrsText batch[] = {TEXT("a"), {NULL, 3}};
  size_t counts[2] = {7, 7};
  ASSERT_INVALID(ftrs_predict(NULL, "a", 1, 1, 0, output, counts, &error), "model is NULL");
  assert(counts[0] == 0);
  ASSERT_INVALID(ftrs_predict(classifier, NULL, 1, 1, 0, output, counts, &error), "text is NULL");
  ASSERT_INVALID(ftrs_predict(classifier, "a", -1, 1, 0, output, counts, &error), "negative");
  ASSERT_INVALID(ftrs_predict(classifier, "a", 1, 0, 0, output, counts, &error), "not 0");
  ASSERT_INVALID(ftrs_predict(classifier, "a", 1, -1, 0, output, counts, &error), "not -1");
  ASSERT_INVALID(ftrs_predict(classifier, "a", 1, 1, NAN, output, counts, &error), "threshold");
  ASSERT_INVALID(ftrs_predict(classifier, "a", 1, 1, 0, NULL, counts, &error), "predictions is");
  ASSERT_INVALID(ftrs_predict(classifier, "a", 1, 1, 0, output, NULL, &error), "prediction_count");
  ASSERT_INVALID(ftrs_predict_batch(classifier, batch, 2, 1, 0, output, counts, &error), "texts[1]");
  ASSERT_INVALID(ftrs_predict_batch(classifier, texts, 4, SIZE_MAX / 4 + 1, 0, output, counts, &error),
                 "too large");
  ASSERT_OK(ftrs_predict_batch(classifier, NULL, 0, 1, 0, NULL, NULL, &error));
}

static void test_k_and_threshold(void) {
  size_t label_count = ftrs_get_label_count(classifier), k = label_count + 5, counts[TEXT_COUNT];
  FtrsPrediction *output = malloc(TEXT_COUNT * k * sizeof *output);
  ASSERT_OK(ftrs_predict_batch(classifier, texts, TEXT_COUNT, k, 0, output, counts, NULL));
  for (size_t i = 0; i < TEXT_COUNT; i++) {
    assert(counts[i] == label_count && output[i * k].label == expected[i * K].label);
  }
  ASSERT_OK(ftrs_predict(classifier, "a", 1, k, 1.5, output, counts, NULL));
  assert(counts[0] == 0);
  free(output);
}

static void test_scope(void) {
  float *scores = malloc(TEXT_COUNT * sizeof *scores);
  assert(ftrs_has_scope(classifier) && !ftrs_has_scope(NULL));
  ASSERT_OK(ftrs_score_in_scope(classifier, texts, TEXT_COUNT, scores, &error));
  for (size_t i = 0; i < TEXT_COUNT; i++) assert(scores[i] >= 0 && scores[i] <= 1);
  ASSERT_INVALID(ftrs_score_in_scope(classifier, texts, 1, NULL, &error), "scores is NULL");
  free(scores);
}

static void test_accessors(void) {
  assert(ftrs_get_label(classifier, ftrs_get_label_count(classifier)) == NULL);
  assert(!ftrs_get_label(NULL, 0) && !ftrs_get_label_count(NULL) && !ftrs_get_dimension(NULL));
  ftrs_free_model(NULL);
}

static void test_word_vectors(const char *path) {
  FtrsModel *model;
  ASSERT_OK(ftrs_load_model(path, 0, &model, &error));
  size_t dimension = ftrs_get_dimension(model), count;
  float *word = malloc(dimension * sizeof *word), *text = malloc(dimension * sizeof *text);
  ASSERT_OK(ftrs_embed_word(model, "refund", 6, word, &error));
  ASSERT_OK(ftrs_embed_text(model, "refund", 6, text, &error));
  // The sentence vector of one word is its word vector at unit length.
  float norm = 0;
  for (size_t i = 0; i < dimension; i++) norm = hypotf(norm, word[i]);
  for (size_t i = 0; i < dimension; i++) assert(fabsf(word[i] / norm - text[i]) < 1e-5);

  FtrsPrediction output;
  ASSERT_INVALID(ftrs_predict(model, "a", 1, 1, 0, &output, &count, &error), "supervised");
  ASSERT_INVALID(ftrs_embed_text(model, "a", 1, NULL, &error), "vector is NULL");
  free(word);
  free(text);
  ftrs_free_model(model);
}

static pthread_barrier_t barrier;

static void *predict_repeatedly(void *model) {
  pthread_barrier_wait(&barrier);
  for (int i = 0; i < 500; i++) assert_expected_predictions(model);
  return NULL;
}

// The model is new, so the threads also race to prepare its weights.
static void test_threads(void) {
  FtrsModel *model;
  pthread_t threads[THREAD_COUNT];
  ASSERT_OK(ftrs_load_model(classifier_path, 0, &model, &error));
  pthread_barrier_init(&barrier, NULL, THREAD_COUNT);
  for (int i = 0; i < THREAD_COUNT; i++) {
    assert(pthread_create(&threads[i], NULL, predict_repeatedly, model) == 0);
  }
  for (int i = 0; i < THREAD_COUNT; i++) pthread_join(threads[i], NULL);
  ftrs_free_model(model);
}

// An exit handler runs after the library's thread-local buffers have been destroyed.
static void test_exit_handler(void) {
  assert_expected_predictions(classifier);
  ftrs_free_model(classifier);
  puts("passed");
}

int main(int argument_count, char **arguments) {
  assert(argument_count == 3);
  classifier_path = arguments[1];
  ASSERT_OK(ftrs_load_model(classifier_path, 0, &classifier, &error));
  ASSERT_OK(ftrs_predict_batch(classifier, texts, TEXT_COUNT, K, 0, expected, expected_counts, NULL));
  test_loading_from_bytes();
  test_loading_errors();
  test_prediction_errors();
  test_k_and_threshold();
  test_scope();
  test_accessors();
  test_word_vectors(arguments[2]);
  test_threads();
  return atexit(test_exit_handler);
}
