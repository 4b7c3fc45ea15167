// Mocha takes only one reporter, so this listens to its runner and leaves the project's reporter in place.
"use strict";

const path = require("path");
const environment = require("./environment.cjs");
const { Report, start } = require("./report.cjs");

exports.report = function (directory) {
  const exported = require(directory);
  const Mocha = exported.Mocha || exported;
  const loadErrors = new Map();

  const { bail, run } = Mocha.prototype;
  Mocha.prototype.bail = function () {
    return bail.call(this, false);
  };

  // Mocha's command may only start another process, so nothing is recorded until files are loaded or run.
  let report;
  function begin() {
    environment.clean();
    report = report || new Report(start("mocha"));
  }

  loadFilesOneByOne(Mocha, begin, loadErrors);
  Mocha.prototype.run = function (...rest) {
    // Any later run is one that a test makes.
    Mocha.prototype.run = run;
    begin();
    this.options.bail = false;
    listenToNextRunner(Mocha.Runner, report, loadErrors);
    return run.apply(this, rest);
  };
};

// Mocha gives up at the first file that it cannot load. Here such a file becomes one failing test.
function loadFilesOneByOne(Mocha, begin, loadErrors) {
  const { loadFiles, loadFilesAsync } = Mocha.prototype;

  function* eachFile(mocha) {
    Object.assign(Mocha.prototype, { loadFiles, loadFilesAsync });
    begin();
    const files = mocha.files;
    for (const file of files) {
      mocha.files = [file];
      const [suites, tests] = [mocha.suite.suites.length, mocha.suite.tests.length];
      yield function recordFailure(error) {
        mocha.suite.suites.length = suites;
        mocha.suite.tests.length = tests;
        // An error inside `describe` leaves that suite open, and the next file's tests would land in it.
        mocha.suite.removeAllListeners("pre-require");
        mocha.ui(mocha.options.ui);
        const test = new Mocha.Test(`loads ${path.relative(".", file)}`, () => {
          throw error;
        });
        loadErrors.set(test, { file: path.resolve(file), error });
        mocha.suite.addTest(test);
      };
    }
    mocha.files = files;
  }

  Mocha.prototype.loadFiles = function (done) {
    for (const recordFailure of eachFile(this)) {
      try {
        loadFiles.call(this);
      } catch (error) {
        recordFailure(error);
      }
    }
    if (done) done();
  };
  if (!loadFilesAsync) return;
  Mocha.prototype.loadFilesAsync = async function (...rest) {
    for (const recordFailure of eachFile(this)) {
      await loadFilesAsync.apply(this, rest).catch(recordFailure);
    }
  };
}

function listenToNextRunner(Runner, report, loadErrors) {
  const emit = Runner.prototype.emit;
  const outcomes = new Map();
  let runner;
  let ended = false;

  function write() {
    report.testResults = [];
    for (const { file, error } of loadErrors.values()) report.addBrokenFile(file, error);
    for (const [test, { status, error }] of outcomes) {
      if (!loadErrors.has(test)) report.addTest(test.file, titles(test), status, error);
    }
    report.write();
  }

  Runner.prototype.emit = function (event, test, error) {
    runner = runner || this;
    if (this === runner) {
      // A test that has passed can still fail, as when it calls `done` twice.
      if (event === "pass") outcomes.set(test, { status: "passed" });
      if (event === "pending") outcomes.set(test, { status: "skipped" });
      if (event === "fail") outcomes.set(test, { status: test.type === "hook" ? "error" : "failed", error });
      ended = ended || event === "end";
      if (ended) write();
    }
    return emit.apply(this, arguments);
  };
}

function titles(test) {
  if (test.titlePath) return test.titlePath();
  return test.parent ? [...titles(test.parent), test.title] : [test.title];
}
