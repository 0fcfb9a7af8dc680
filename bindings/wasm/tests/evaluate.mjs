// Returns the result of every method, for comparison with Python. It runs in Node and in a browser.
export function evaluateModel(Model, bytes, texts, lowercase) {
  const model = new Model(bytes, { lowercase });
  const results = {
    labels: model.labels,
    top_one: texts.map((text) => model.predict(text)),
    top_three: texts.map((text) => model.predict(text, { k: 3, threshold: 0.05 })),
    all_labels: model.predictBatch(texts, { k: -1 }),
    in_scope: model.hasScope ? [...model.scoreInScope(texts)] : null,
    text_vectors: texts.map((text) => [...model.embedText(text)]),
    word_vectors: texts.map((text) => [...model.embedWord(text)]),
  };
  model.free();
  return JSON.stringify(results);
}
