//! Config files, good and bad.
#![allow(clippy::unwrap_used, reason = "these are tests")]

use std::fs;
use std::time::Duration;

use fishweir_config::{Config, DestinationConfig, SourceConfig, SourceFlags};
use fishweir_event::{EventStart, Format, Multiline, Parser};

fn parse(text: &str) -> Config {
    Config::parse(text, "/fishweir.toml").unwrap()
}

fn refusal(text: &str) -> String {
    Config::parse(text, "f.toml").unwrap_err().to_string()
}

#[test]
fn a_bad_value_is_named_by_its_line_and_key() {
    let cases = [
        ("colour = 1", "unknown key `colour`"),
        ("ignore_older = 7", "ignore_older: expected a duration"),
        ("ignore_older = 'soon'", "ignore_older: expected a duration"),
        ("max_event_size = 'big'", "max_event_size: "),
        ("max_event_size = '1 GiB'", "max_event_size: "),
        ("head_length = 2", "head_length: "),
        ("check_method = 'crc'", "check_method: "),
        ("encoding = 'klingon'", "encoding: "),
        ("time_zone = 'Mars/Olympus'", "time_zone: "),
        ("time_format = '%Q'", "time_format: "),
        ("multiline = 'indnet'", "multiline: expected \"auto\""),
        ("multiline = { start = '(' }", "multiline: "),
        ("multiline = { start = 'a', wait = '1s' }", "multiline: unknown key `wait`"),
        ("parser = 'xml'", "parser: "),
        ("parser = { regex = '(' }", "parser: "),
        ("drop = ['a', '(']", "drop: "),
        ("redact = [{ pattern = 'a', replacement = '$2' }]", "redact: "),
        ("include = ['*.log', '[']", "include \"[\": "),
        ("exclude = '{a'", "exclude \"{a\": "),
        ("host_segment = 0", "host_segment: "),
        ("index = ''", "index: "),
        ("container = 'yes'", "container: expected a boolean"),
        ("fields = { a = [1] }", "a: expected a string"),
        ("name = 'first'", "name: an earlier source"),
        ("url = 'gopher://a'", "url: "),
        ("host = unquoted", ""),
    ];
    for (line, wanted) in cases {
        let text = format!("[[source]]\nname = 'first'\npaths = 'a'\n\n[[source]]\npaths = 'b'\n{line}\n");
        let error = refusal(&text);
        assert!(error.starts_with(&format!("f.toml:7: {wanted}")), "{line} gave {error}");
        assert!(!error.contains('\n'), "{error}");
    }
}

#[test]
fn a_bad_item_or_table_is_named_by_its_own_line() {
    let cases = [
        ("[[source]]\npaths = [\n'a',\n'[',\n]", "f.toml:4: paths: "),
        ("[[source]]\npaths = 'a'\n[[source]]\nhost = 'b'", "f.toml:3: source: it needs paths"),
        ("[[source]]\npaths = '-'\n[[source]]\npaths = '-'", "f.toml:4: paths: "),
        ("[[destination]]\nurl = '-'\n[[destination]]\nurl = '-'", "f.toml:4: url: "),
        ("[[destination]]\nurl = 'out.log'", "f.toml:2: url: a destination is store"),
        ("[[destination]]\nurl = 'file://out.log'", "f.toml:2: url: write file:PATH"),
        ("[[destination]]\nurl = '-'\nformat = 'xml'", "f.toml:3: format: "),
        ("\n[[sources]]\npaths = 'a'", "f.toml:2: "),
    ];
    for (text, wanted) in cases {
        assert!(refusal(text).starts_with(wanted), "{text} gave {}", refusal(text));
    }
}

#[test]
fn no_error_repeats_what_could_be_a_secret() {
    let texts = [
        "[[source]]\nurl = 'gopher://me:hunter2@host'",
        "[[source]]\nurl = 'me:hunter2@host'",
        "[[source]]\npaths = ['gopher://me:hunter2@host/[']",
        "[[source]]\npassword = 'hunter2'",
        "[[source]]\nsalt = hunter2",
        "[[source]]\nsalt = \"hunter2",
        "[[source]]\ncontainer = 'hunter2'",
        "source = 'hunter2'",
        "[[source]]\npaths = 'a'\nredact = 'hunter2('",
        "[[source]]\npaths = 'a'\nparser = { regex = 'hunter2(' }",
        "[[source]]\npaths = 'a'\nmultiline = { start = 'hunter2(' }",
        "[[destination]]\nurl = 'gopher://me:hunter2@host'",
    ];
    for text in texts {
        assert!(!refusal(text).contains("hunter2"), "{}", refusal(text));
    }
}

#[test]
fn a_file_as_people_save_and_type_it_means_the_same() {
    let text = "[[source]]\npaths = 'a.log'\nparser = 'JSON'\nmultiline = { start = 'Indent', timeout = '5 S' }\n\
                check_method = 'ModTime'\nmax_event_size = '2 mib'\nencoding = 'UTF-16LE'\n\
                time_zone = 'europe/paris'\n[destination]\nurl = 'Store'\nformat = 'Json'\n";
    let config = parse(&format!("\u{feff}{}", text.replace('\n', "\r\n")));
    let (source, destination) = (&config.sources[0], &config.destinations[0]);
    let decoding = source.decoding();
    let multiline = decoding.multiline.unwrap();
    assert_eq!(decoding.parser, Some(Parser::Json));
    assert_eq!((multiline.start, multiline.timeout), (EventStart::Indent, Duration::from_secs(5)));
    assert_eq!(decoding.max_event_bytes, 2 << 20);
    assert_eq!((destination.is_store(), destination.format), (true, Format::Json));
}

#[test]
fn relative_paths_start_from_the_file_however_it_is_named() {
    let dir = tempfile::tempdir().unwrap();
    let root = dir.path().canonicalize().unwrap();
    fs::create_dir(root.join("other")).unwrap();
    fs::write(root.join("app.log"), "one\n").unwrap();
    let text = "state = 'state'\n[[source]]\npaths = 'app.log'\n[[destination]]\nurl = 'file:out.txt'";
    fs::write(root.join("f.toml"), text).unwrap();

    let config = Config::load(root.join("other/../f.toml")).unwrap();
    assert_eq!(config.state, Some(root.join("state")));
    config.builder(root.join("state")).unwrap().run_to_end().unwrap();
    assert_eq!(fs::read_to_string(root.join("out.txt")).unwrap(), "one\n");
}

#[test]
fn flags_replace_single_values_and_add_to_lists() {
    let text =
        "[[source]]\npaths = 'a'\nhost_segment = 2\nindex = 'i'\ndrop = 'x'\n[[destination]]\nurl = '-'";
    let (mut config, mut flags) = (parse(text), SourceFlags::default());
    (flags.host, flags.drop) = (Some("web1".into()), vec!["y".into()]);
    flags.apply(&mut config.sources).unwrap();
    let (labels, drop) = (config.sources[0].labels(), config.sources[0].decoding().drop);
    assert_eq!(labels.host.as_deref(), Some("web1"));
    assert_eq!((labels.index.as_deref(), drop.join(" ")), (Some("i"), "x y".to_owned()));

    config.set_destination(DestinationConfig::new("store", Format::Raw).unwrap());
    config.set_destination(DestinationConfig::new("-", Format::Json).unwrap());
    let all: Vec<_> =
        config.destinations.iter().map(|it| (it.is_store(), it.is_stdout(), it.format)).collect();
    assert_eq!(all, [(true, false, Format::Raw), (false, true, Format::Json)]);
}

#[test]
fn the_ca_of_a_client_does_not_stop_the_flags_of_a_receiver() {
    let mut sources = parse("[[source]]\nurl = 'kafka+tls://127.0.0.1/logs'\ntls.ca = 'ca.pem'").sources;
    sources.extend(SourceConfig::from_words(["hec+tls://127.0.0.1:0".into()]).unwrap());
    let mut flags = SourceFlags::default();
    flags.tls_cert = Some("cert.pem".into());
    flags.apply(&mut sources).unwrap();
}

#[test]
fn a_key_of_another_kind_is_allowed_only_if_it_says_nothing() {
    let receiver = "[[source]]\nurl = 'syslog+udp://127.0.0.1:0'";
    parse(&format!("{receiver}\npaths = []\ninclude = []\ncontainer = false\n[source.ssh]"));
    parse("[[destination]]\nurl = '-'\ncolumns = {}");
    for line in ["salt = false", "token = {}", "ssh.port = 22"] {
        assert!(refusal(&format!("{receiver}\n{line}")).contains("it does not apply"), "{line}");
    }
}

#[test]
fn a_file_that_is_no_config_is_refused_with_the_cause() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("f.toml");
    let refusal = || Config::load(&file).unwrap_err().to_string();
    assert!(refusal().contains("f.toml: No such file"));
    fs::write(&file, b"\xff\xfes\0").unwrap();
    assert!(refusal().contains("save it as UTF-8"));
    fs::File::create(&file).unwrap().set_len(1 << 30).unwrap();
    assert!(refusal().contains("over 16 MiB"));
}

#[test]
fn a_retention_age_is_read_like_any_other_duration() {
    let age = parse("[retention]\nmax_age = '30 Days'").retention.max_age;
    assert_eq!(age.map(|age| age.as_secs()), Some(30 * 86_400));
    let refusal = Config::parse("[retention]\nmax_age = '1M'", "f.toml").unwrap_err().to_string();
    assert!(refusal.contains("f.toml:2: max_age: `M` could be"), "{refusal}");
}

#[test]
fn a_count_may_have_a_prefix_and_a_bad_one_is_explained() {
    let config = parse("transfer_cache.limit = '10k'\nfeeds.max_feeds = '1.5M'");
    assert_eq!((config.transfer_cache.limit, config.feeds[0].max_feeds), (10_000, 1_500_000));
    for key in ["transfer_cache.limit", "feeds.max_feeds"] {
        for value in ["'many'", "'10kB'", "-1", "true"] {
            assert!(refusal(&format!("{key} = {value}")).contains("10k"), "{key} = {value}");
        }
    }
    assert!(refusal("governor.events_threshold = 'few'").ends_with("a whole number, with no quotes"));
}

const AUDIT: &str = "[source.microsoft_365]\ntenant = 't'\nclient_id = 'c'\n";

#[test]
fn a_cloud_source_refuses_the_keys_that_do_not_apply_to_it() {
    let mut cases = vec![
        ("paths = 'a.log'", "paths: it does not apply to microsoft_365"),
        ("multiline = 'indent'", "multiline: it does not apply"),
        ("include = '*.log'", "include: it does not apply"),
        ("lag = 5", "lag: expected a duration"),
    ];
    if cfg!(feature = "jobs") {
        cases.push(("workers = 21", "workers: a job has from 1 to 20 workers"));
        cases.push(("schedule = 'often'", "schedule: expected five cron fields"));
        cases.push(("max_record_size = '1GB'", "max_record_size: it is from"));
    }
    for (line, expected) in cases {
        let message = refusal(&format!("[[source]]\nname = 'a'\n{line}\n{AUDIT}"));
        assert!(message.starts_with("f.toml:3: ") && message.contains(expected), "{message}");
    }
    assert!(refusal(&format!("[[source]]\n{AUDIT}")).contains("a job needs a name"));
    assert!(
        refusal("[[source]]\npaths = 'a'\nschedule = 'daily'").contains("only for aws_cloudwatch_logs, ")
    );
    let inline = refusal(&format!("[[source]]\nname = 'a'\n{AUDIT}client_secret = 'sesame'"));
    assert!(inline.contains("env =") && !inline.contains("sesame"), "{inline}");
}

#[test]
fn a_cloud_source_names_the_feature_or_the_secret_that_it_lacks() {
    let config =
        parse(&format!("[[source]]\nname = 'a'\n{AUDIT}client_secret = {{ env = 'FISHWEIR_TEST_UNSET' }}"));
    assert_eq!(config.sources[0].job_name(), Some("a"));
    let message = config.builder("state").err().unwrap().to_string();
    let expected =
        if cfg!(feature = "microsoft-365") { "FISHWEIR_TEST_UNSET" } else { "--features microsoft-365" };
    assert!(message.contains(expected), "{message}");
}

#[test]
fn a_streaming_source_needs_no_name_and_a_mistake_in_it_names_its_key() {
    let pulsar = "pulsar = { service_url = 'PULSAR+SSL://a,[::1]:7/', topic = 'logs', subscription_type = 'Key_Shared' }";
    assert_eq!(parse(&format!("[[source]]\ntime_zone = 'UTC'\n{pulsar}")).sources[0].job_name(), None);
    for (lines, expected) in [
        (&*format!("schedule = 'daily'\n{pulsar}"), "schedule: it does not apply to pulsar"),
        ("pulsar = { service_url = 'http://a', topic = 'logs' }", "service_url: expected pulsar://"),
        ("google_pubsub.subscription = 'logs'", "subscription: set project"),
        ("aws_kinesis = { stream = 'logs', start = 'now' }", "`earliest` or `latest`"),
        ("name = 'a'\ngoogle_monitoring = { project = 'p', metrics = [] }", "metrics: it is empty"),
    ] {
        let message = refusal(&format!("[[source]]\n{lines}"));
        assert!(message.contains(expected), "{message}");
    }
}

/// One source of each kind.
const KINDS: [(&str, &str); 16] = [
    ("files", "paths = 'a'"),
    ("stdin", "paths = '-'"),
    ("ssh", "url = 'ssh://web1/var/log'"),
    ("journal", "url = 'journald://'"),
    ("udp", "url = 'syslog+udp://127.0.0.1:0'"),
    ("tcp", "url = 'syslog+tcp://127.0.0.1:0'"),
    ("hec", "url = 'hec://127.0.0.1:0'"),
    ("otlp", "url = 'otlp://127.0.0.1:0'"),
    ("ingest", "url = 'ingest://127.0.0.1:0'"),
    ("s2s", "url = 's2s://127.0.0.1:0'"),
    ("fluent", "url = 'fluent://127.0.0.1:0'"),
    ("kafka", "url = 'kafka://broker/logs'"),
    ("s3", "aws_s3 = { bucket = 'logs' }"),
    ("logs", "aws_cloudwatch_logs = { groups = 'app' }"),
    ("metadata", "aws_metadata = {}"),
    ("pulsar", "pulsar = { service_url = 'pulsar://broker', topic = 'logs' }"),
];

/// The flag that sets `key`, if there is one.
fn flag_for(key: &str) -> Option<SourceFlags> {
    let mut flags = SourceFlags::default();
    match key {
        "exclude" => flags.exclude.push("*.gz".into()),
        "archives" => flags.archives = "read".parse().ok(),
        "start_at_end" => flags.start_at_end = true,
        "ssh" => flags.ssh_known_hosts = Some("hosts".into()),
        "multiline" => flags.multiline = Some(Multiline::new(EventStart::Indent)),
        "container" => flags.container = true,
        "time_zone" => flags.time_zone = Some("UTC".into()),
        "preset" => flags.preset = "objectscale".parse().ok(),
        "drop" => flags.drop.push("debug".into()),
        _ => return None,
    }
    Some(flags)
}

#[test]
fn a_key_is_refused_and_a_flag_is_passed_over_exactly_where_it_does_not_apply() {
    let (files, lines) = ("files ssh", "files stdin ssh hec s2s s3");
    let times = "files stdin ssh udp tcp hec s2s kafka s3 pulsar";
    let cases = [
        ("exclude = '*.gz'", files),
        ("archives = 'read'", files),
        ("start_at_end = true", "files ssh journal"),
        ("unit = 'nginx'", "journal"),
        ("priority = 3", "journal"),
        ("host_segment = 2", files),
        ("ssh = { known_hosts = 'hosts' }", "ssh"),
        ("multiline = 'indent'", lines),
        ("container = true", lines),
        ("max_event_size = '1KiB'", "files stdin ssh journal udp tcp hec otlp ingest s2s fluent s3"),
        ("time_zone = 'UTC'", times),
        ("preset = 'objectscale'", times),
        ("idle_timeout = '1m'", "tcp hec otlp ingest s2s fluent"),
        ("token = { env = 'T' }", "hec otlp ingest s2s fluent"),
        ("busy_timeout = '1s'", "hec otlp ingest"),
        ("password = { env = 'P' }", "kafka"),
        ("workers = 2", "s3 logs metadata"),
        ("lag = '1m'", "logs"),
        (
            "drop = 'debug'",
            "files stdin ssh journal udp tcp hec otlp ingest s2s fluent kafka s3 logs metadata pulsar",
        ),
    ];
    for (line, takers) in cases {
        let key = line.split(' ').next().unwrap();
        let flags = flag_for(key);
        for (kind, place) in KINDS {
            let (text, applies) =
                (format!("[[source]]\nname = 'n'\n{place}\n"), takers.split(' ').any(|it| it == kind));
            match Config::parse(&format!("{text}{line}"), "f.toml") {
                Ok(_) => assert!(applies, "{kind} took {line}"),
                Err(error) => {
                    let wanted = format!("f.toml:4: {key}: it does not apply to ");
                    assert!(!applies && error.to_string().starts_with(&wanted), "{kind}: {error}");
                }
            }
            let Some(flags) = &flags else { continue };
            let mut sources = parse(&text).sources;
            assert_eq!(flags.apply(&mut sources).is_ok(), applies, "{kind}: {line}");
            // Beside a source that takes the flag, this one is passed over.
            let before = format!("{:?}", sources[0].decoding());
            sources.extend(SourceConfig::from_words(["ssh://127.0.0.1/var/log".into()]).unwrap());
            flags.apply(&mut sources).unwrap();
            assert!(applies || format!("{:?}", sources[0].decoding()) == before, "{kind}: {line}");
        }
    }
    parse("[[source]]\npaths = ['-', 'a']\nexclude = '*.gz'");
}

#[test]
fn a_limit_on_a_source_with_several_nodes_is_one_that_the_pipeline_knows() {
    for nodes in ["'web1'", "['web1', 'web2']"] {
        let config =
            parse(&format!("[[source]]\nname = 'web'\nlimit = 5\npaths = '/log'\nssh.nodes = {nodes}"));
        config.builder("state").unwrap().validate().unwrap();
    }
}

#[test]
fn a_mistake_in_a_rule_is_refused_with_its_line() {
    for (lines, wanted) in [
        ("name = 'idle'", "f.toml:4: rule: the rule does nothing"),
        ("drop = true\nwere = 'a = 1'", "f.toml:6: unknown key `were`"),
        ("drop = true\nwhere = 'a >= '", "f.toml:6: where: "),
        ("drop = '^DEBUG'", "f.toml:5: drop: expected true or false; pick the events with `where`"),
        ("drop = true\nsources = ['web']", "f.toml:6: sources: no [[source]] has the name `web`; use app"),
        ("drop = true\nsources = []", "f.toml:6: sources: the list is empty"),
        ("set = { site = '{{ host }}' }", "f.toml:5: site: double braces"),
        ("redact = [\n'@ip',\n'(',\n]", "f.toml:7: redact: pattern 2: unclosed group"),
        ("lookup = { file = 'absent.csv', key = 'host' }", "f.toml:5: lookup: "),
    ] {
        let text = format!("[[source]]\nname = 'app'\npaths = 'a.log'\n[[rule]]\n{lines}");
        let error = Config::parse(&text, "f.toml").unwrap_err().to_string();
        assert!(error.starts_with(wanted), "{error}");
    }
}

#[test]
fn each_new_pipeline_reads_the_lookup_file_again() {
    let dir = tempfile::tempdir().unwrap();
    let text = "[[source]]\npaths = 'a.log'\n[[destination]]\nurl = 'file:out.log'\n[[rule]]\n\
                lookup = { file = 'sites.csv', key = 'index' }\nset = { message = '{message} {site}' }";
    let write = |name, text| std::fs::write(dir.path().join(name), text).unwrap();
    write("sites.csv", "index,site\n");
    let config = Config::parse(text, dir.path().join("f.toml")).unwrap();
    for (log, sites) in [("one\n", "index,site\nmain,Oslo"), ("one\ntwo\n", "index,site\nmain,Bergen")] {
        write("a.log", log);
        write("sites.csv", sites);
        config.builder(dir.path().join("state")).unwrap().run_to_end().unwrap();
    }
    assert_eq!(std::fs::read_to_string(dir.path().join("out.log")).unwrap(), "one Oslo\ntwo Bergen\n");
}
