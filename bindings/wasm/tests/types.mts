// Compiled against the installed package, and not run.
import { Model, type FtrsError, type Prediction } from "ftrs";

const model = new Model(new ArrayBuffer(0), { lowercase: true });
const predictions: Prediction[] = model.predict("a", { k: 2, threshold: 0.1 });
const probability: number = model.predictBatch(model.labels)[0][0].probability;
const vector: Float32Array = model.embedText(predictions[0].label);
const code: FtrsError["code"] = "INVALID_MODEL";

// @ts-expect-error: the model is bytes, not a path.
new Model("model.bin");
// @ts-expect-error: a batch goes to predictBatch.
model.predict(["a"]);
// @ts-expect-error: k is a number.
model.predict("a", { k: "2" });
// @ts-expect-error: a prediction has no such property.
model.predict("a")[0].score;
