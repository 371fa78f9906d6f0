# shellcheck shell=bash disable=SC2154
# The console's pages in headless Chromium, their types and lints, and its metrics under promtool.

console=$root/crates/console
export FISHWEIR FISHWEIR_HISTORY=$tools/../debug/examples/history PROMTOOL=$tools/prometheus/usr/bin/promtool

install() {
    system_package chromium command -v "${CHROMIUM:-chromium}"
    system_package npm command -v npm
    # The distribution pins it. Debian 12 has 2.42. Later releases give promtool a package of its own.
    unpack prometheus "$(apt-cache show promtool >/dev/null 2>&1 && echo promtool || echo prometheus)"
    (cd "$console" && npm ci --silent --ignore-scripts --no-audit --no-fund)
    (cd "$root" && cargo build --locked --example history)
}

test_the_scripts_pass_tsc_and_eslint() {
    npm --prefix "$console" run --silent check
}

test_each_control_works_in_a_browser_and_promtool_accepts_the_metrics() {
    npm --prefix "$console" test --silent
}

test_promtool_accepts_the_alert_rules_and_they_fire_when_they_should() {
    "$PROMTOOL" check rules --lint-fatal "$console/prometheus/alerts.yml"
    "$PROMTOOL" test rules "$console/prometheus/alerts.test.yml"
}
