#!/bin/sh
# Installed on PATH as `go` and `cargo`. Their `test` command runs every test, and exits with 0 after a failed one.
program=${0##*/}
PATH=$(printf %s "$PATH" | sed "s|$SWENY_HOOKS/bin:||")
[ "$1" = test ] || exec "$program" "$@"

shift
for argument; do
    shift
    case $argument in
        -failfast | --failfast | -failfast=* | -test.failfast | --no-fail-fast) ;;
        *) set -- "$@" "$argument" ;;
    esac
done

if [ "$program" = go ]; then
    failure_code=1
    GOFLAGS="$GOFLAGS -failfast=false" go test "$@"
else
    failure_code=101
    cargo test --no-fail-fast "$@"
fi
exit_code=$?
[ $exit_code = $failure_code ] || exit $exit_code
echo $exit_code >>"$SWENY_REPORTS/masked-exit-code"
