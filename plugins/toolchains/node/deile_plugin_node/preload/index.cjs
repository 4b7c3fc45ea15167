// Every Node.js process of a test command loads this file, through NODE_OPTIONS. In a test runner it arranges for a
// report. In any other process it only makes sure that the processes below load it too.
"use strict";

const fs = require("fs");
const { isMainThread } = require("worker_threads");
const environment = require("./environment.cjs");

function entryPoint() {
  try {
    return fs.realpathSync(require.resolve(process.argv[1]));
  } catch {
    return "";
  }
}

function usesNodeTest(entry) {
  if (process.env.NODE_TEST_CONTEXT) return true;
  if (process.execArgv.includes("--test")) return /test-isolation[= ]none/.test(process.execArgv.join(" "));
  // A file of tests can also be run by itself.
  if (!entry || entry.includes("/node_modules/") || fs.statSync(entry).size > 500_000) return false;
  const source = fs.readFileSync(entry, "utf8");
  return /(from|require\()\s*["']node:test["']/.test(source) && !/[{,.]\s*run\b/.test(source);
}

function main() {
  const entry = entryPoint();
  const mocha = /^(.*\/node_modules\/mocha)\/(bin\/_?mocha(\.c?js)?|lib\/cli\/cli\.c?js)$/.exec(entry);
  const vitest = /^(.*\/node_modules\/vitest)\/(vitest\.mjs|dist\/cli\.m?js)$/.exec(entry);
  if (/\/node_modules\/(jest(-cli)?\/bin\/jest|react-scripts\/scripts\/test)\.js$/.test(entry)) {
    require("./arguments.cjs").reportJest();
  } else if (vitest) {
    require("./arguments.cjs").reportVitest(vitest[1]);
  } else if (mocha) {
    require("./mocha.cjs").report(mocha[1]);
  } else if (usesNodeTest(entry)) {
    require("./node-test.cjs").report(entry);
  } else {
    require("./tap.cjs").reportOnExit();
    environment.keepInChildren();
  }
}

if (isMainThread) main();
