export { Model } from "./ftrs.js";
export type { FtrsError, LoadOptions, Prediction, PredictOptions } from "./ftrs.js";
