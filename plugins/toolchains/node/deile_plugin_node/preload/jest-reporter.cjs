// `jest --json` would not do: it crashes on a failed comparison of circular objects or of BigInts.
"use strict";

const { restore } = require("./arguments.cjs");
const { Report, start } = require("./report.cjs");

module.exports = class {
  constructor() {
    restore();
  }

  onRunComplete(_contexts, results) {
    const report = new Report(start("jest"));
    for (const file of results.testResults) {
      for (const test of file.testResults) {
        const titles = [...test.ancestorTitles, test.title];
        report.addTest(file.testFilePath, titles, test.status, test.failureMessages.join("\n"));
      }
      if (file.testExecError) report.addBrokenFile(file.testFilePath, file.failureMessage || file.testExecError);
    }
    report.write();
  }
};
