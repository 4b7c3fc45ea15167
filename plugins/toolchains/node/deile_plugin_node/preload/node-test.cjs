// node:test runs each file in a process of its own, and each of those reports for itself. Asking for another reporter
// would not do: it cannot be combined with a lone --test-reporter in the project's script.
"use strict";

const { Readable } = require("stream");
const { fileURLToPath } = require("url");
const environment = require("./environment.cjs");
const { Report, start } = require("./report.cjs");

exports.report = function (entry) {
  environment.clean();
  const runId = process.env.NODE_TEST_CONTEXT ? process.ppid : process.pid;
  const hasAllFiles = process.execArgv.includes("--test") && !process.env.NODE_TEST_CONTEXT;
  const path = start("node:test", runId, process.pid);

  // This stays if the process dies with no `exit` event.
  function writeCrash(reason) {
    const crash = new Report(path);
    crash.addBrokenFile(entry, reason);
    crash.write();
  }
  writeCrash("The file's process was killed before its tests had finished.");

  const report = new Report(path);
  const open = [];
  let started = false;
  let finished = false;
  let anyFailed = false;
  let problem = "";

  onTestEvent((event, data) => {
    started = true;
    if (event === "test:start") open[data.nesting] = String(data.name);
    if (event === "test:plan" && data.nesting === 0) finished = true;
    if (event === "test:diagnostic" && /^(Error|Warning): /.test(data.message)) problem = problem || data.message;
    if (event !== "test:pass" && event !== "test:fail") return;

    const { type, error } = data.details || {};
    const status = statusOf(event, data);
    // A suite is a result only where it says something that its tests do not.
    if (type === "suite" && (status === "passed" || (error && error.failureType === "subtestsFailed"))) return;
    anyFailed = anyFailed || status === "failed";
    const file = hasAllFiles && data.file ? pathOf(data.file) : entry;
    const titles = [...open.slice(0, data.nesting), String(data.name)];
    const neverRan = status === "failed" && (type === "suite" || (error && error.failureType === "cancelledByParent"));
    report.addTest(file, titles, neverRan ? "error" : status, error && (error.cause || error));
  });

  process.on("uncaughtExceptionMonitor", (error) => {
    problem = problem || error;
    writeCrash(problem);
  });
  process.on("exit", (code) => {
    if (started && !finished) {
      report.addBrokenFile(entry, problem || `The file exited with code ${code} before its tests had finished.`);
    } else if ((code || process.exitCode) && !anyFailed) {
      report.addBrokenFile(entry, problem || `The file exited with code ${code || process.exitCode}.`);
    } else if (!started) {
      // As node:test has it, a plain script is one test.
      report.addTest(entry, [""], "passed");
    }
    report.write();
  });
};

// The stream of test events is private, and is known by its first event.
function onTestEvent(listener) {
  const inherited = Object.getPrototypeOf(Readable.prototype);
  Readable.prototype.emit = function (event, ...rest) {
    if (typeof event === "string" && event.startsWith("test:")) {
      delete Readable.prototype.emit;
      for (const name of ["test:enqueue", "test:start", "test:pass", "test:fail", "test:plan", "test:diagnostic"]) {
        this.on(name, (data) => listener(name, data));
      }
    }
    return inherited.emit.call(this, event, ...rest);
  };
}

function statusOf(event, data) {
  if (data.skip || data.todo) return "skipped";
  return event === "test:pass" ? "passed" : "failed";
}

function pathOf(file) {
  return file.startsWith("file:") ? fileURLToPath(file) : file;
}
