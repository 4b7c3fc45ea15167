// The files that results.py reads. They go into the directory above this one.
"use strict";

// Taken now, because tests may replace these with mocks.
const { writeFileSync } = require("fs");
const { stringify } = JSON;
const { inspect } = require("util");
const path = require("path");

const DIRECTORY = path.dirname(__dirname);

// Records that a runner has started, and returns the path for its report. A runner may report in parts.
exports.start = function (runner, id = process.pid, part = "all") {
  writeFileSync(path.join(DIRECTORY, `${id}.run`), runner);
  return path.join(DIRECTORY, `${id}.${part}.json`);
};

exports.Report = class {
  constructor(file) {
    this.file = file;
    this.testResults = [];
  }

  addTest(file, titles, status, error) {
    const failureMessages = error ? [describe(error)] : [];
    const test = { ancestorTitles: titles.slice(0, -1), title: titles[titles.length - 1], status, failureMessages };
    this.testResults.push({ name: file || "", assertionResults: [test] });
  }

  addBrokenFile(file, error) {
    this.addTest(file, [""], "error", error);
  }

  write() {
    writeFileSync(this.file, stringify({ testResults: this.testResults }));
  }
};

function describe(error) {
  if (typeof error === "string") return error;
  // An error from another process is a plain object.
  return error instanceof Error || typeof error.stack !== "string" ? inspect(error, { depth: 4 }) : error.stack;
}
