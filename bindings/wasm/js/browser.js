// The entry point for browsers and bundlers. It fetches ftrs_bg.wasm from this file's directory.
import init from "./ftrs.js";

await init();

export { Model } from "./ftrs.js";
