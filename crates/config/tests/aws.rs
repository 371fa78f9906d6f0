//! The tables of the sources in AWS.
#![cfg(feature = "cloud")]

use fishweir_config::Config;

#[test]
fn a_bad_value_is_named_by_its_line_and_key() {
    for (table, keys, expected) in [
        ("s3", "bucket = 's3://logs'", "bucket: \"s3://logs\" is not the name"),
        ("s3", "queue = 'arn:aws:sqs:eu-west-1:1:logs'", "queue: expected its URL"),
        ("s3", "prefix = 'a/*'\nbucket = 'logs'", "prefix: it is plain text"),
        ("s3", "region = 'EU West'\nbucket = 'logs'", "region: expected a name"),
        ("s3", "endpoint = 'localhost:9000'\nbucket = 'logs'", "endpoint: an endpoint is written"),
        ("s3", "access_key_id = 'K'\nbucket = 'logs'", "access_key_id: it needs a secret_access_key"),
        ("s3", "secret_access_key = 'sesame'\nbucket = 'logs'", "secret_access_key: "),
        ("cloudwatch_logs", "groups = '/aws/*/x'", "groups: expected names"),
        ("cloudwatch_metrics", "period = '90s'\nnamespaces = 'A'", "period: it is a whole number"),
        ("cloudwatch_metrics", "statistics = 'mean'\nnamespaces = 'A'", "statistics: \"mean\" is unknown"),
        ("metadata", "resources = 'vms'", "resources: \"vms\" is not one of ec2_instances"),
        ("metadata", "role_arn = 'reader'", "role_arn: expected arn:"),
    ] {
        let text = format!("[[source]]\nname = 'a'\n[source.aws_{table}]\n{keys}");
        let refusal = Config::parse(&text, "f.toml").unwrap_err().to_string();
        let is_placed = refusal.starts_with("f.toml:4");
        assert!(is_placed && refusal.contains(expected) && !refusal.contains("sesame"), "{refusal}");
    }
}
