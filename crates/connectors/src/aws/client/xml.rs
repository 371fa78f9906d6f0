//! AWS's XML replies, as JSON values.

use quick_xml::Reader;
use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::Event;
use serde_json::{Map, Value};

/// AWS's deepest replies nest about ten elements.
const MAX_DEPTH: usize = 64;

#[derive(Default)]
struct Element {
    name: String,
    text: String,
    children: Vec<(String, Value)>,
}

impl Element {
    fn into_value(self, items: &[&str]) -> (String, Value) {
        let is_item = |(name, _): &(String, Value)| items.contains(&name.as_str());
        let value = if self.children.is_empty() {
            if self.text.trim_ascii().is_empty() { Value::Null } else { Value::String(self.text) }
        } else if self.children.iter().all(is_item) {
            self.children.into_iter().map(|(_, value)| value).collect()
        } else {
            let mut members = Map::new();
            for (name, value) in self.children {
                match members.get_mut(&name) {
                    Some(Value::Array(earlier)) => earlier.push(value),
                    Some(earlier) => *earlier = Value::Array(vec![earlier.take(), value]),
                    None => drop(members.insert(name, value)),
                }
            }
            Value::Object(members)
        };
        (self.name, value)
    }
}

/// The root element of `xml`. XML has no types, so every scalar is a string and an empty element is null.
/// An element whose children all have a name in `items` is an array.
pub(super) fn to_json(xml: &[u8], items: &[&str]) -> Result<Value, String> {
    let mut reader = Reader::from_str(str::from_utf8(xml).map_err(|error| error.to_string())?);
    reader.config_mut().expand_empty_elements = true;
    let mut open: Vec<Element> = Vec::new();
    loop {
        match (reader.read_event().map_err(|error| error.to_string())?, open.len(), open.last_mut()) {
            (Event::Start(_), MAX_DEPTH, _) => return Err(format!("it nests over {MAX_DEPTH} elements")),
            (Event::Start(tag), ..) => {
                open.push(Element { name: tag.local_name().as_ref().to_owned(), ..Element::default() });
            }
            (Event::Text(text), _, Some(element)) => element.text.push_str(&text.xml10_content()),
            (Event::CData(text), _, Some(element)) => element.text.push_str(&text.xml10_content()),
            (Event::GeneralRef(entity), _, Some(element)) => {
                match (entity.resolve_char_ref(), resolve_predefined_entity(&entity)) {
                    (Ok(Some(letter)), _) => element.text.push(letter),
                    (_, Some(text)) => element.text.push_str(text),
                    _ => return Err("it has an unknown entity".to_owned()),
                }
            }
            (Event::End(_), ..) => {
                let child = open.pop().unwrap_or_default().into_value(items);
                match open.last_mut() {
                    Some(parent) => parent.children.push(child),
                    None => return Ok(child.1),
                }
            }
            (Event::Eof, ..) => return Err("it ends early".to_owned()),
            _ => {}
        }
    }
}

/// A reply's XML, as [`to_json`] returns it.
#[cfg(any(feature = "aws-metadata", feature = "aws-s3"))]
pub(crate) fn read(reply: &crate::cloud::Reply, items: &[&str]) -> Result<Value, fishweir_event::Fault> {
    to_json(&reply.body, items).map_err(|cause| crate::fault::temporary(cause).at("the reply is not XML"))
}

/// Takes the elements at `pointer` as a list, whether there are none, one or many.
#[cfg(any(feature = "aws-metadata", feature = "aws-s3"))]
pub(crate) fn take_list(value: &mut Value, pointer: &str) -> Vec<Value> {
    match value.pointer_mut(pointer).map(Value::take) {
        None | Some(Value::Null) => Vec::new(),
        Some(Value::Array(items)) => items,
        Some(item) => vec![item],
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_list_of_one_is_still_a_list() {
        let xml = "<?xml version='1.0'?><R xmlns='x'>\n <tags><item><k>a &amp; b&#33;</k><v/></item></tags>\
                   <twice>1</twice><twice>2</twice></R>";
        let expected = json!({"tags": [{"k": "a & b!", "v": null}], "twice": ["1", "2"]});
        assert_eq!(to_json(xml.as_bytes(), &["item"]), Ok(expected));
    }

    #[test]
    fn a_reply_that_is_cut_short_or_nests_without_end_is_refused() {
        assert!(to_json(b"<R><item>1</item>", &[]).is_err());
        assert!(to_json("<a>".repeat(100_000).as_bytes(), &[]).unwrap_err().contains("nests"));
    }
}
