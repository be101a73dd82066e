// A reporter for node's own runner, which writes one line for each test.
export default async function* (events) {
  const names = [];
  for await (const { type, data } of events) {
    if (type === "test:start") {
      names.splice(data.nesting, Infinity, data.name);
    } else if (type === "test:pass" || type === "test:fail") {
      const error = data.details.error;
      if (data.details.type === "suite" && (!error || error.failureType === "subtestsFailed")) {
        continue;
      }
      const outcome = data.skip || data.todo ? "skipped" : error ? "failed" : "passed";
      const name = [...names.slice(0, data.nesting), data.name].join(" > ");
      const message = error ? String(error.cause?.stack ?? error.message) : "";
      yield JSON.stringify([data.file ?? "", name, outcome, message]) + "\n";
    }
  }
}
