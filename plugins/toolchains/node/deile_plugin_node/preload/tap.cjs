// node-tap runs each file of tests in a process of its own, so each file is reported as one test.
"use strict";

// Taken now, because tests may replace it with a mock.
const { readFileSync } = require("fs");
const { start, Report } = require("./report.cjs");

function usesTap(entry) {
  try {
    return !entry.includes("/node_modules/") && /(from|require\()\s*["']tap["']/.test(readFileSync(entry, "utf8"));
  } catch {
    return false;
  }
}

// Coverage tools start a wrapper in place of the file, so the entry point is known only at the end.
exports.reportOnExit = function () {
  const emit = process.emit;
  process.emit = function (event, code) {
    const entry = process.argv[1];
    if (event !== "exit" || !usesTap(entry)) return emit.apply(this, arguments);
    const file = start("tap");
    // tap ends its tests in a listener for this event. If one has failed, it may exit from there.
    write(file, entry, true);
    const handled = emit.apply(this, arguments);
    write(file, entry, Boolean(code || process.exitCode));
    return handled;
  };
};

function write(file, entry, failed) {
  const report = new Report(file);
  report.addTest(entry, [""], failed ? "failed" : "passed", failed && `Run \`node ${entry}\` to see which part fails.`);
  report.write();
}
