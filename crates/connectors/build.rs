//! Names groups of features, so that shared code is compiled only if a connector that uses it is.

const AWS_SOURCES: &str = "aws-cloudwatch-logs aws-cloudwatch-metrics aws-kinesis aws-metadata aws-s3";
const OTHER_CLOUD_SOURCES: &str = "azure-monitor google-monitoring google-pubsub microsoft-365";

fn main() {
    let enabled = std::env::var("CARGO_CFG_FEATURE").unwrap_or_default();
    for (group, features) in [
        ("aws_source", AWS_SOURCES),
        ("aws_json", "aws-cloudwatch-logs aws-cloudwatch-metrics aws-kinesis aws-s3"),
        ("aws_regional", "aws-cloudwatch-logs aws-cloudwatch-metrics aws-kinesis aws-metadata"),
        ("cloud_source", &format!("{AWS_SOURCES} {OTHER_CLOUD_SOURCES}")),
        ("stream_source", "aws-kinesis google-pubsub kafka pulsar"),
    ] {
        println!("cargo::rustc-check-cfg=cfg({group})");
        if features.split(' ').any(|feature| enabled.split(',').any(|it| it == feature)) {
            println!("cargo::rustc-cfg={group}");
        }
    }
    println!("cargo::rerun-if-changed=build.rs");
}
