// Keeps the preload in NODE_OPTIONS on the way down to the runner, and takes it out before the tests start.
"use strict";

const { ChildProcess } = require("child_process");
const path = require("path");

const PRELOAD = path.join(__dirname, "index.cjs");
const OPTION = `--require ${JSON.stringify(PRELOAD)}`;

exports.clean = function () {
  // Yarn removes the quotes around a path that needs none.
  const rest = (process.env.NODE_OPTIONS || "").split(OPTION).join("").split(`--require ${PRELOAD}`).join("").trim();
  if (rest) process.env.NODE_OPTIONS = rest;
  else delete process.env.NODE_OPTIONS;
};

// Scripts such as `NODE_OPTIONS=--experimental-vm-modules jest` replace the variable.
exports.keepInChildren = function () {
  const quoted = `'${OPTION.replace(/'/g, "'\\''")} '`;
  const spawn = ChildProcess.prototype.spawn;
  ChildProcess.prototype.spawn = function (options) {
    const { args, envPairs } = options;
    if (args && args[1] === "-c" && /(^|\/)(ba|da|z)?sh$/.test(args[0]) && args[2]) {
      args[2] = args[2].replace(/(?<![\w$"'])NODE_OPTIONS=/g, (assignment) => assignment + quoted);
    }
    const index = (envPairs || []).findIndex((pair) => pair.startsWith("NODE_OPTIONS="));
    if (index >= 0 && !envPairs[index].includes(PRELOAD)) envPairs[index] += ` ${OPTION}`;
    return spawn.call(this, options);
  };
};
