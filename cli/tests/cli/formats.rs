//! People keep reports. The sample has every field of version 1, so never edit it: add another.

use ncclscope_report::Report;
use serde_json::Value;

const REPORT: &str = include_str!("samples/report-v1.json");

#[test]
fn version_1_report_keeps_every_field() {
    fn assert_holds(written: &Value, kept: &Value) {
        match kept {
            Value::Object(fields) => {
                fields.iter().for_each(|(name, value)| assert_holds(written.get(name).expect(name), value));
            }
            Value::Array(items) => {
                items.iter().enumerate().for_each(|(i, item)| assert_holds(&written[i], item))
            }
            value => assert_eq!(written, value),
        }
    }
    let written = serde_json::from_str::<Report>(REPORT).unwrap().to_json();
    assert_holds(&serde_json::from_str(&written).unwrap(), &serde_json::from_str(REPORT).unwrap());
}
