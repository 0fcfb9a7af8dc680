// The entry point for Node, whose fetch cannot read a file.
import { readFileSync } from "node:fs";
import { initSync } from "./ftrs.js";

initSync({ module: readFileSync(new URL("ftrs_bg.wasm", import.meta.url)) });

export { Model } from "./ftrs.js";
