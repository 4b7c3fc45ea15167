// node-tap runs each file of tests in a process of its own, so each file is reported as one test.
"use strict";

const Module = require("module");
const { start, Report } = require("./report.cjs");

exports.report = function (entry) {
  const report = new Report(start("tap"));
  const load = Module._load;
  let root;
  Module._load = function (request) {
    const loaded = load.apply(this, arguments);
    if (request === "tap") root = loaded;
    return loaded;
  };
  // tap ends its tests in a listener for this event, so the result is known only after all listeners have run.
  const emit = process.emit;
  process.emit = function (event, code) {
    const handled = emit.apply(this, arguments);
    if (event === "exit") write(code || process.exitCode);
    return handled;
  };
  function write(code) {
    const failed = code || !root || !root.passing();
    report.testResults = [];
    report.addTest(entry, [""], failed ? "failed" : "passed", failed && `Run \`node ${entry}\` to see which part fails.`);
    report.write();
  }
  // A file that is killed, or that exits from within such a listener, has failed.
  write(1);
};
