// Jest and vitest take a second reporter, so they only need more arguments.
"use strict";

const path = require("path");
const environment = require("./environment.cjs");
const { start } = require("./report.cjs");

const original = [...process.argv];

// Jest may run tests in its own process, where one that reads the command line would see the added arguments.
exports.restore = function () {
  process.argv = [...original];
};

exports.reportJest = function () {
  if (hasArgument(/^(--(version|help|listTests|showConfig|clearCache|init)|-[vh])$/)) return;
  environment.clean();
  removeOption(/^(--bail|-b)(=|$)/, /^\d+$/);
  if (!hasArgument(/^--reporters(=|$)/)) addArguments("--reporters=default");
  addArguments("--bail=0", `--reporters=${path.join(__dirname, "jest-reporter.cjs")}`);
  start("jest");
};

exports.reportVitest = function (directory) {
  if (hasArgument(/^(--(version|help)|-[vh])$/) || ["list", "bench", "init"].includes(process.argv[2])) return;
  environment.clean();
  const [major, minor] = require(path.join(directory, "package.json")).version.split(".").map(Number);
  if (major > 0 || minor >= 31) {
    removeOption(/^--bail(=|$)/, /^\d+$/);
    addArguments("--bail=0");
  }
  removeOption(/^--outputFile(\.json)?(=|$)/, /^[^-]/);
  if (!hasArgument(/^--reporter(=|$)/)) addArguments("--reporter=default");
  addArguments("--reporter=json", `--outputFile.json=${start("vitest")}`);
};

function hasArgument(pattern) {
  return process.argv.slice(2).some((argument) => pattern.test(argument));
}

function removeOption(option, value) {
  const index = process.argv.findIndex((argument) => option.test(argument));
  if (index < 0) return;
  const valueFollows = !process.argv[index].includes("=") && value.test(process.argv[index + 1] || "");
  process.argv.splice(index, valueFollows ? 2 : 1);
}

function addArguments(...added) {
  const separator = process.argv.indexOf("--");
  process.argv.splice(separator < 0 ? process.argv.length : separator, 0, ...added);
}
