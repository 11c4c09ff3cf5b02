// A reporter for `node --test` that gives a JSON line for each test.
import path from "node:path";

function outcomeOf(type, test) {
  if (test.skip !== undefined || test.todo !== undefined) return "skipped";
  if (type === "test:pass") return "passed";
  return ["hookFailed", "cancelledByParent"].includes(test.details?.error?.failureType) ? "not set up" : "failed";
}

export default async function* (events) {
  const names = [];
  for await (const { type, data: test } of events) {
    if (type === "test:start") names.splice(test.nesting, Infinity, test.name);
    if (type !== "test:pass" && type !== "test:fail") continue;
    const file = test.file?.replace(/^file:\/\//, "");
    if (test.nesting === 0 && path.resolve(test.name) === file) {
      // node lists a file as a test of its own if it fails outside any test, or holds none.
      if (type === "test:fail") yield JSON.stringify({ id: file, file, outcome: "not loaded" }) + "\n";
    } else if (test.details?.type !== "suite") {
      const id = [file, ...names.slice(0, test.nesting), test.name].join("::");
      yield JSON.stringify({ id, file, outcome: outcomeOf(type, test) }) + "\n";
    }
  }
}
