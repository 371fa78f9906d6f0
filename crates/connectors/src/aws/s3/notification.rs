//! Parses the queue messages that announce new objects.

use serde_json::Value;

use super::Object;

/// Undoes the encoding that S3 gives keys in listings and notifications, in which `+` is a space.
pub(super) fn decode_key(key: &str) -> String {
    percent_encoding::percent_decode_str(&key.replace('+', " ")).decode_utf8_lossy().into_owned()
}

fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

/// `detail` has a `bucket` and an `object`.
fn announced(detail: &Value, [etag, version]: [&str; 2]) -> Option<Object> {
    let object = &detail["object"];
    Some(Object {
        bucket: text(&detail["bucket"]["name"])?,
        key: text(&object["key"])?,
        other_key: None,
        etag: text(&object[etag]).map(|etag| etag.trim_matches('"').to_owned()),
        // An object from before versioning has the version "null", which does not identify its content.
        version: text(&object[version]).filter(|version| version != "null"),
        is_restored: true,
        size_bytes: object["size"].as_u64(),
    })
}

/// The objects that `body` announces, or `None` if it is not a notification. A test or a deletion announces none.
pub(super) fn read(body: &str) -> Option<Vec<Object>> {
    let mut message: Value = serde_json::from_str(body).ok()?;
    if message["Type"] == "Notification" {
        if message["Message"] == "CloudTrail validation message." {
            return Some(Vec::new());
        }
        message = serde_json::from_str(message["Message"].as_str()?).ok()?;
    }
    if let Some(records) = message["Records"].as_array() {
        let mut objects = Vec::new();
        for record in records {
            let name = record["eventName"].as_str()?;
            let object = announced(&record["s3"], ["eTag", "versionId"])?;
            if name.contains("ObjectCreated:") || name.ends_with("ObjectRestore:Completed") {
                objects.push(Object { key: decode_key(&object.key), ..object });
            }
        }
        Some(objects)
    } else if message["source"] == "aws.s3" {
        match message["detail-type"].as_str()? {
            "Object Created" | "Object Restore Completed" => {
                // EventBridge's reference does not say whether it encodes keys.
                let object = announced(&message["detail"], ["etag", "version-id"])?;
                let key = decode_key(&object.key);
                let other_key = (key != object.key).then(|| object.key.clone());
                Some(vec![Object { key, other_key, ..object }])
            }
            "AWS API Call via CloudTrail" => None,
            _ => Some(Vec::new()),
        }
    } else if let Some(keys) = message["s3ObjectKey"].as_array() {
        // CloudTrail's own announcement.
        let bucket = text(&message["s3Bucket"])?;
        let object = |key| Some(Object { bucket: bucket.clone(), key: text(key)?, ..Object::default() });
        keys.iter().map(object).collect()
    } else {
        (message["Event"] == "s3:TestEvent").then(Vec::new)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn direct(event: &str) -> String {
        let object = json!({"key": "a+b%2Bc/%C3%A9.log", "eTag": "e1", "size": 7, "versionId": null});
        let s3 = json!({"bucket": {"name": "logs"}, "object": object});
        json!({"Records": [{"eventName": event, "awsRegion": "eu-west-1", "s3": s3}]}).to_string()
    }

    fn keys(body: impl ToString) -> Option<Vec<String>> {
        Some(read(&body.to_string())?.into_iter().map(|it| format!("{}/{}", it.bucket, it.key)).collect())
    }

    #[test]
    fn an_object_is_found_by_every_route() {
        let created = direct("ObjectCreated:Put");
        let detail = json!({"bucket": {"name": "logs"}, "object": {"key": "a+b%2Bc/%C3%A9.log"}});
        for body in [
            json!({"Type": "Notification", "Message": created}).to_string(),
            json!({"source": "aws.s3", "detail-type": "Object Created", "detail": detail}).to_string(),
            json!({"s3Bucket": "logs", "s3ObjectKey": ["a b+c/é.log"]}).to_string(),
            created,
        ] {
            assert_eq!(keys(&body).unwrap(), ["logs/a b+c/é.log"], "{body}");
        }
    }

    #[test]
    fn tests_and_deletions_are_told_from_what_is_no_notification() {
        assert_eq!(keys(direct("ObjectRemoved:Delete")), Some(Vec::new()));
        assert_eq!(keys(json!({"Service": "Amazon S3", "Event": "s3:TestEvent"})), Some(Vec::new()));
        for other in ["hello", "[]", "{}", r#"{"Records":[{"eventName":"ObjectCreated:Put"}]}"#] {
            assert_eq!(keys(other), None);
        }
    }
}
