// Prints the CPU seconds of one pass of ftrs_predict, then of ftrs_predict_batch, over the lines of
// standard input. Each is the fastest of RUN_COUNT passes. Usage: bindings MODEL RUN_COUNT
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "ftrs.h"

static FtrsError error;

static void check_status(FtrsStatus status) {
  if (status == FTRS_STATUS_OK) return;
  fprintf(stderr, "%s\n", error.message);
  exit(1);
}

int main(int argument_count, char **arguments) {
  if (argument_count != 3) return 2;
  FtrsModel *model;
  check_status(ftrs_load_model(arguments[1], 0, &model, &error));
  FtrsText *texts = NULL;
  size_t text_count = 0, capacity;
  ssize_t length;
  for (char *line = NULL; (length = getline(&line, &capacity, stdin)) > 0; line = NULL) {
    texts = realloc(texts, (text_count + 1) * sizeof *texts);
    texts[text_count++] = (FtrsText){line, length - 1};
  }
  FtrsPrediction *output = malloc(text_count * sizeof *output);
  size_t *counts = malloc(text_count * sizeof *counts);
  double single = INFINITY, batch = INFINITY;
  for (int run = 0; run < atoi(arguments[2]); run++) {
    clock_t start = clock();
    for (size_t i = 0; i < text_count; i++) {
      check_status(ftrs_predict(model, texts[i].data, texts[i].length, 1, 0, output, counts, &error));
    }
    clock_t middle = clock();
    check_status(ftrs_predict_batch(model, texts, text_count, 1, 0, output, counts, &error));
    batch = fmin(batch, clock() - middle);
    single = fmin(single, middle - start);
  }
  printf("%g %g\n", single / CLOCKS_PER_SEC, batch / CLOCKS_PER_SEC);
}
