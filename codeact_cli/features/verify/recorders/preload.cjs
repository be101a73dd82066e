// Every node loads this. It has Jest, Vitest and Mocha write their results to a file.
const record = `${process.env.CODEACT_RESULTS}/${process.pid}`;
const runner = /[/](jest|vitest|_?mocha)([.][cm]?js)?$/.exec(process.argv[1] || "");
const options = {
  jest: ["--json", `--outputFile=${record}.jest`, "--bail=0", "--watchAll=false"],
  vitest: ["--reporter=default", "--reporter=json", `--outputFile.json=${record}.vitest`],
  mocha: ["--reporter=xunit", `--reporter-option=output=${record}.mocha`, "--no-bail"],
};
if (runner && !process.env.CODEACT_IS_RECORDED) {
  process.env.CODEACT_IS_RECORDED = "1";
  const end = process.argv.indexOf("--");
  process.argv.splice(end < 0 ? Infinity : end, 0, ...options[runner[1].replace("_", "")]);
}
