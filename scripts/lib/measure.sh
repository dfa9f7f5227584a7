# shellcheck shell=bash
# What the scripts that measure lockbench have in common.
# shellcheck source=scripts/lib/tools.sh
. "$(dirname -- "${BASH_SOURCE[0]}")/tools.sh"

SCRATCH=$(mktemp -d)
STARTED=()
tidy_up() {
    [ ${#STARTED[@]} = 0 ] || kill -9 "${STARTED[@]}" 2>/dev/null || true
    rm -rf "$SCRATCH"
}
trap tidy_up EXIT
# These scripts load only servers that they start.
for name in $(compgen -e | grep '^LOCKBENCH_' || true); do unset "$name"; done

# Sets LOCKBENCH to a copy of the build of PROFILE, or release, so that a later build cannot change it under us.
# BINARY names another build to measure.
build_release() {
    export LOCKBENCH=$SCRATCH/lockbench
    if [ -n "${BINARY:-}" ]; then
        cp "$BINARY" "$LOCKBENCH"
    else
        need_cargo
        (cd "$ROOT" && cargo build --profile "${PROFILE:-release}" --locked && cp "${CARGO_TARGET_DIR:-target}/${PROFILE:-release}/lockbench" "$LOCKBENCH")
    fi
}

# Reads a number a line, and prints "MEDIAN (LOWEST to HIGHEST)".
median_and_range() {
    sort -g | awk '{ all[NR] = $1 }
        function short(number) { return sprintf(number >= 100 ? "%.0f" : "%.3g", number) }
        END { printf "%s (%s to %s)", short((all[int((NR + 1) / 2)] + all[int(NR / 2) + 1]) / 2), short(all[1]), short(all[NR]) }'
}
