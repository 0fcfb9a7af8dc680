// Like bindings.c, for the WebAssembly module. Usage: node bindings.mjs MODEL RUN_COUNT
import { readFileSync } from "node:fs";
import { Model } from "../bindings/wasm/pkg/node.js";

const model = new Model(readFileSync(process.argv[2]));
const texts = readFileSync(0, "utf8").split("\n").slice(0, -1);

function timeCall(call) {
  const start = process.cpuUsage();
  call();
  const { user, system } = process.cpuUsage(start);
  return (user + system) / 1e6;
}

function timeFastestRun(call) {
  return Math.min(...Array.from({ length: Number(process.argv[3]) }, () => timeCall(call)));
}

console.log(
  timeFastestRun(() => texts.forEach((text) => model.predict(text))),
  timeFastestRun(() => model.predictBatch(texts)),
);
