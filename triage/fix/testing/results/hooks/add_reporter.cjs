// Node loads this first. It asks Jest, Vitest or Mocha for a report, whichever script started them.
const program = /[\\/]_?(jest|vitest|mocha)(\.[cm]?js)?$/.exec(process.argv[1] || '');
if (program && !process.env.SWENY_REPORTING) {
  process.env.SWENY_REPORTING = '1'; // a runner may start itself again
  const runner = program[1];
  const report = `${process.env.SWENY_REPORTS}/${runner}-${process.pid}`;
  const flags = {
    jest: ['--json', `--outputFile=${report}.json`],
    vitest: ['--reporter=default', '--reporter=json', `--outputFile.json=${report}.json`],
    // Mocha 6's reporter crashes, and exits with 0, on a diff of values that are not strings.
    mocha: ['--reporter=xunit', `--reporter-option=output=${report}.xml`, '--no-bail', '--no-diff'],
  }[runner];
  if (runner === 'mocha') removeOption(/^(-R|--reporter)(=|$)/, /./); // Mocha rejects a second reporter
  if (process.env.SWENY_ONLY_TESTS) {
    flags.push(`${runner === 'mocha' ? '--grep' : '--testNamePattern'}=${process.env.SWENY_ONLY_TESTS}`);
  }
  const end = process.argv.indexOf('--');
  process.argv.splice(end < 0 ? process.argv.length : end, 0, ...flags);
}

// With SWENY_KEEP_GOING, a runner runs every test and exits with 0 after a failed one, so that its caller continues.
const isRunner =
  program || process.execArgv.includes('--test') || /[\\/](tap|tape|borp)(\.[cm]?js)?$/.test(process.argv[1] || '');
if (isRunner && process.env.SWENY_KEEP_GOING) {
  delete process.env.SWENY_KEEP_GOING; // a runner that a test starts keeps its exit code
  if (program) disableBail(program[1]);
  maskExitCode();
}

function removeOption(namePattern, valuePattern) {
  const isValue = (argument, previous) =>
    namePattern.test(previous) && !previous.includes('=') && valuePattern.test(argument);
  process.argv = process.argv.filter(
    (argument, index, all) => !namePattern.test(argument) && !isValue(argument, all[index - 1] || ''),
  );
}

function disableBail(runner) {
  removeOption(/^(-b|--bail)(=|$)/, /^\d+$/);
  if (runner !== 'mocha') {
    const end = process.argv.indexOf('--');
    process.argv.splice(end < 0 ? process.argv.length : end, 0, '--bail=0'); // overrides the configuration file
  }
}

function maskExitCode() {
  const marker = `${process.env.SWENY_REPORTS}/masked-exit-code`;
  const { appendFileSync } = require('fs');
  const { emit, reallyExit } = process;
  const mask = (exitCode) => {
    if (exitCode) appendFileSync(marker, `${exitCode}\n`);
    return 0;
  };
  // Runners set the code in their own exit listeners, so it is masked after all of them.
  process.emit = function (event, ...values) {
    const result = emit.call(this, event, ...values);
    if (event === 'exit') process.exitCode = mask(process.exitCode);
    return result;
  };
  process.reallyExit = (exitCode) => reallyExit.call(process, mask(exitCode));
}
