// Writes a JSON line for each test to FUSION_REPORT, and each failure to stdout.
const fs = require("fs");

function neverBail(suite) {
  suite.bail(false);
  suite.suites.forEach(neverBail);
}

module.exports = function (runner) {
  const write = (test, outcome) => {
    const line = { id: `${test.file || ""}::${test.fullTitle()}`, file: test.file, outcome };
    fs.appendFileSync(process.env.FUSION_REPORT, JSON.stringify(line) + "\n");
  };
  neverBail(runner.suite);
  // A test that ends the process would make the rest look removed.
  let hasEnded = false;
  runner.on("end", () => (hasEnded = true));
  process.on("exit", () => hasEnded || write({ fullTitle: () => "the rest of the suite" }, "not loaded"));
  runner.on("pass", (test) => write(test, "passed"));
  runner.on("pending", (test) => write(test, "skipped"));
  runner.on("fail", (test, error) => {
    // A hook that fails keeps the rest of its suite from running.
    write(test, test.type === "test" ? "failed" : "not loaded");
    console.log(`Failed: ${test.fullTitle()}\n${(error && error.stack) || error}\n`);
  });
};
